"""What a verdict counts: the rows, their groups, several tasks, and no tuning trial."""

import pytest
from scipy import stats

import pet
from pet.config.schema import TRIAL_SEEDS
from pet.study.renderers import tables
from tests.samples import dataset_of, read_jsonl, write_jsonl
from tests.studies import write_run, write_runs
from tests.tables import custom, tickets, write_csv


def test_a_methods_own_interval_counts_the_rows_and_stays_on_the_scale(tmp_path):
    write_runs(tmp_path, "lora", [0.8] * 3)
    write_runs(tmp_path, "full", [0.9975] * 3)
    full, lora = pet.compare(tmp_path).contests[0].entries
    binomial = stats.binomtest(320, 400).proportion_ci()
    assert lora.interval == pytest.approx((100 * binomial.low, 100 * binomial.high), abs=0.3)
    assert full.interval[0] < 99.75 < full.interval[1] == 100


def test_too_little_data_is_said_in_words(tmp_path):
    write_runs(tmp_path, "lora", [0.9, 0.5])
    write_runs(tmp_path, "sam", [0.3, 0.7])
    [contest], [verdict] = (comparison := pet.compare(tmp_path)).contests, comparison.verdicts
    assert contest.differences["lora", "sam"].interval == (-100, 100)
    assert "too little data" in verdict.headline
    assert [row[5] for row in tables.scores(contest).rows] == ["too little data"] * 2
    assert tables.pairs(contest).rows[0][2] == "+20.0 (too little data)"


def test_ten_copies_of_each_row_in_one_group_are_no_more_evidence_than_the_rows(tmp_path):
    studies = {"once": {"rows": 100}, "copied": {"rows": 1000}}
    studies["grouped"] = {"rows": 1000}
    for name, rows in studies.items():
        write_runs(tmp_path / name, "lora", [0.8] * 3, **rows)
        write_runs(tmp_path / name, "sam", [0.77] * 3, **rows)
    for folder in (tmp_path / "grouped").iterdir():
        write_jsonl(folder / "groups" / "test.jsonl", [row // 10 for row in range(1000)])
    once, copied, grouped = (pet.compare(tmp_path / name).verdicts[0].leads["sam"] for name in studies)
    assert grouped.interval == pytest.approx(once.interval, abs=1e-4)
    assert (copied.outcome, grouped.outcome) == ("better", "unresolved")


def test_a_run_numbers_the_groups_of_its_rows(run, tmp_path):
    rows = [row | {"customer": f"c{place // 3}"} for place, row in enumerate(tickets(90))]
    finished = run(*custom(write_csv(tmp_path / "t.csv", rows)), "task.group=customer", "train.epochs=0")
    lines = read_jsonl(finished.path / "groups" / "test.jsonl")
    tested = dataset_of(*custom(tmp_path / "t.csv"), "task.group=customer").splits["test"].rows
    pairs = {*zip(lines, (row.group for row in tested), strict=True)}
    assert len(pairs) == len(dict(pairs)) == len(lines) / 3


def test_several_tasks_resolve_a_gap_that_none_does_alone(tmp_path):
    for task in "abcd":
        write_runs(tmp_path, "lora", [0.80, 0.81, 0.79], task=task, rows=200)
        write_runs(tmp_path, "sam", [0.77, 0.76, 0.78], task=task, rows=200)
    [overall], each = (comparison := pet.compare(tmp_path)).overall, comparison.verdicts
    assert [verdict.shortlist for verdict in each] == [["lora", "sam"]] * 4
    assert (overall.shortlist, overall.regret, overall.leads["sam"].mean) == (["lora"], 0, pytest.approx(3))


def test_a_lucky_trial_is_in_no_mean_and_a_method_with_only_trials_is_not_ranked(tmp_path):
    write_runs(tmp_path, "lora", [0.7] * 2, tune=3)
    for method in ("lora", "sam"):
        write_run(tmp_path, method, TRIAL_SEEDS[0], test=0.95, tune=3, spec_train={"cut": 10})
    [entry] = (comparison := pet.compare(tmp_path)).contests[0].entries
    assert (entry.label, entry.test.mean, entry.validation.mean) == ("lora", 70, 70)
    assert comparison.warnings == ["There are only tuning trials of sam so far."]
