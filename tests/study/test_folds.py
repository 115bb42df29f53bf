"""Cross-validation, from the command to the interval."""

import csv
import shlex

import numpy as np
import pytest
from scipy import stats

import pet
from pet.study.renderers import tables
from tests.samples import outputs, results, stamps
from tests.studies import write_run
from tests.tables import custom, tickets, write_csv

LORA, SAM = [0.80, 0.85, 0.78, 0.90, 0.82], [0.78, 0.80, 0.77, 0.86, 0.80]


def write_folds(root, method, tests, seed=0, validations=(None,) * 5, **changes):
    for fold, (test, validation) in enumerate(zip(tests, validations, strict=False)):
        spec = {"spec_data": {"folds": 5, "fold": fold}, "spec_train": {"steps": 30 + fold % 2}}
        write_run(root, method, seed, test, validation, rows=1000, fold=fold, **spec, **changes)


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


def test_each_fold_chooses_its_rate_and_its_method_on_its_own_validation_rows(tmp_path):
    write_folds(tmp_path, "lora", [0.9] * 5, validations=[0.9, 0.9, 0.9, 0.7, 0.7], lr=0.1)
    write_folds(tmp_path, "lora", [0.6] * 5, validations=[0.7, 0.7, 0.7, 0.75, 0.75], lr=0.2)
    write_folds(tmp_path, "sam", [0.5] * 5, validations=[0.6, 0.6, 0.6, 0.6, 0.8])
    [contest], [verdict] = (comparison := pet.compare(tmp_path)).contests, comparison.verdicts
    assert [run.result.lr for run in contest.recommended.runs.values()] == [0.1, 0.1, 0.1, 0.2, 0.2]
    assert contest.recommended.test.mean == pytest.approx((3 * 90 + 2 * 60) / 5)
    assert f"accuracy of {(3 * 90 + 60 + 50) / 5}, which comes of choosing inside each" in verdict.reasons[0]
    assert "(lora in 4 and sam in 1)" in verdict.reasons[0]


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
def test_each_fold_has_its_own_search_for_a_rate(sweep, study, command):
    assert "max_seeds adds nothing" in sweep("data.folds=2", "tune=2", "jobs=2", "max_seeds=3").err
    [entry] = pet.compare(study).contests[0].entries
    assert [*entry.runs] == [(0, 0), (0, 1)]
    for (_, fold), run in entry.runs.items():
        assert run.result.lr in {trial.result.lr for trial in entry.trials if trial.result.fold == fold}
    before = results(study)
    for line in tables.command(entry).splitlines():
        command(*shlex.split(line)[1:])
    assert results(study) == before


def test_mistakes_are_explained(refusal):
    assert "Add data.folds" in refusal("data.fold=1")
    assert "from 0 to 4" in refusal("data.folds=5", "data.fold=5")
    assert "only 56 different texts or groups" in refusal("data.folds=60", "data.fold=0")
