"""Cross-validation, from the command to the interval."""

import csv

import numpy as np
import pytest
from scipy import stats

import pet
from pet.study.forms import tables
from tests.samples import outputs, results, stamps
from tests.studies import write_run
from tests.tables import custom, tickets, write_csv

LORA, SAM = [0.80, 0.85, 0.78, 0.90, 0.82], [0.78, 0.80, 0.77, 0.86, 0.80]


def write_folds(root, method, tests, seed=0):
    for fold, test in enumerate(tests):
        spec = {"spec_data": {"folds": 5, "fold": fold}, "spec_train": {"steps": 30 + fold % 2}}
        write_run(root, method, seed, test, rows=1000, fold=fold, **spec)


def test_methods_are_paired_by_fold_with_nadeau_and_bengios_variance_and_seeds_add_no_samples(tmp_path):
    gaps = 100 * (np.array(LORA) - SAM)
    width = stats.t.ppf(0.98, 4) * np.sqrt((1 / 5 + 1 / 4) * gaps.var(ddof=1) + 2 * (100 / 5000) ** 2)
    for seed in range(2):
        write_folds(tmp_path, "lora", LORA, seed)
        write_folds(tmp_path, "sam", SAM, seed)
        [contest] = pet.compare(tmp_path).contests
        difference = contest.differences["lora", "sam"]
        assert difference.interval == pytest.approx((2.8 - width, 2.8 + width))
        assert contest.recommended.repeats == ["5 folds", "5 folds and 2 seeds"][seed]
    assert stats.ttest_rel(LORA, SAM).pvalue < 0.04, "as independent seeds, the folds would show a difference"
    assert (difference.outcome, tables.pairs(contest).rows[0][-1]) == ("unresolved", "more rows")


def test_missing_folds_are_named_and_runs_without_folds_have_their_own_table(tmp_path):
    write_folds(tmp_path, "lora", LORA)
    write_folds(tmp_path, "sam", SAM[:3])
    write_run(tmp_path, "lora")
    comparison = pet.compare(tmp_path)
    folded = next(contest for contest in comparison.contests if contest.title.endswith("5 folds"))
    assert len(comparison.contests) == 2
    assert folded.differences["lora", "sam"].mean == pytest.approx(8 / 3)
    assert any("fold 0,1,2 of seed 0 for sam" in warning for warning in comparison.warnings)


def test_each_fold_is_a_run_from_fresh_weights_and_a_given_test_set_is_reported_apart(
    run, command, job, study, tmp_path
):
    files = [
        *custom(write_csv(tmp_path / "t.csv", tickets(40))),
        f"task.test={write_csv(tmp_path / 'x.csv', tickets(8, 'x'))}",
    ]
    settings = [*files, "data.folds=3", "train.sampler=balanced"]
    with pytest.raises(pet.UserError, match=r"data\.fold=0"):
        run(*settings)
    first = run(*settings, "data.fold=0")
    before = stamps(study)
    assert "test_given (macro_f1)" in command(*job, *settings)
    assert before.items() < stamps(study).items()
    assert [(result["fold"], result["rows"]["test"]) for result in results(study)] == [
        (0, 14),
        (1, 13),
        (2, 13),
    ]
    [last] = study.glob("*-fold2-*")
    assert outputs(run(*settings, "data.fold=2", "study=alone").path) == outputs(last) != outputs(first.path)
    with (study / "results.csv").open() as file:
        assert [(row["label"], row["fold"]) for row in csv.DictReader(file)] == [
            ("lora", fold) for fold in "012"
        ]


@pytest.mark.thorough
def test_rates_are_tried_on_the_first_fold_and_the_others_run_side_by_side_with_the_winner(sweep, study):
    sweep("data.folds=3", "tune=2", "jobs=2")
    [entry] = pet.compare(study).contests[0].entries
    assert [repeat.fold for repeat in entry.runs] == [0, 1, 2]
    assert {run.result.fold for lr, runs in entry.trials.items() if lr != entry.lr for run in runs} == {0}


def test_mistakes_are_explained(refusal):
    assert "Add data.folds" in refusal("data.fold=1")
    assert "from 0 to 4" in refusal("data.folds=5", "data.fold=5")
    assert "only 56 different texts or groups" in refusal("data.folds=60", "data.fold=0")
