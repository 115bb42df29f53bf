"""What a report concludes from made-up runs."""

import json
import shutil

import pytest
from scipy import stats

import pet
from pet.study.across import size_series, spread_against_score, thinned
from pet.study.renderers import tables
from tests.samples import seeds_of
from tests.studies import write_failure, write_run, write_runs, write_varied_study

CLOSE = [0.80, 0.805, 0.795, 0.80, 0.80]


def only(root, **options):
    comparison = pet.compare(root, **options)
    [contest], [verdict] = comparison.contests, comparison.verdicts
    return contest, " ".join([verdict.headline, *verdict.reasons]), " ".join(comparison.warnings)


def labels(contest):
    return sorted(entry.label for entry in contest.entries)


def test_a_clear_win(tmp_path):
    write_runs(tmp_path, "lora", CLOSE)
    write_runs(tmp_path, "sam", [0.70] * 5)
    contest, verdict, warnings = only(tmp_path)
    difference = contest.differences["lora", "sam"]
    assert (difference.outcome, difference.mean) == ("better", pytest.approx(10))
    assert contest.differences["sam", "lora"].outcome == "worse"
    assert verdict.startswith("Take lora: it is better than every other method.")
    assert warnings == ""


def test_the_method_and_the_run_are_chosen_on_validation_whatever_the_test_rows_say(tmp_path):
    write_runs(tmp_path, "lora", [0.9, 0.9, 0.9], validation=0.6)
    runs = [
        write_run(tmp_path, "sam", n, 0.7 - n / 400, validation=v) for n, v in enumerate([0.69, 0.71, 0.7])
    ]
    [verdict] = pet.compare(tmp_path).verdicts
    assert (verdict.method, verdict.run) == ("sam", runs[1])
    assert verdict.command == f"pet predict {runs[1]} rows.jsonl"
    assert "the test rows disagree" in verdict.headline


def test_a_poor_row_with_few_seeds_does_not_change_the_choice_between_the_others(tmp_path):
    write_runs(tmp_path, "lora", [0.7, 0.7, 0.9, 0.9])
    write_runs(tmp_path, "ia3", [0.75] * 4)
    write_runs(tmp_path, "full", [0.6] * 2)
    assert only(tmp_path)[0].recommended.label == "lora"
    write_run(tmp_path, "lucky", test=0.99)
    assert "lucky has the best mean on validation, but from one seed." in only(tmp_path)[1]


def test_a_model_that_gives_one_answer_is_not_recommended(tmp_path):
    for method in ("lora", "sam"):
        write_runs(tmp_path, method, [0.5] * 2, wrong=range(0, 400, 2))
    verdict = only(tmp_path)[1]
    assert verdict.startswith("Take none yet")
    assert "ties with sam on validation" in verdict


def test_a_tie_needs_many_rows_and_then_names_the_cheaper_method(tmp_path):
    for rows in (100, 4000):
        write_runs(tmp_path / str(rows), "full", [0.8] * 3, rows=rows, validation=0.81, trainable=200_000)
        write_runs(tmp_path / str(rows), "lora", [0.8] * 3, rows=rows)
    contest, verdict, _ = only(tmp_path / "100")
    high = contest.differences["full", "lora"].interval[1]
    assert "equivalent" not in verdict
    assert "The test set is too small" in verdict
    assert (
        f"lora trains 1,000 parameters instead of 200,000, but might lose up to {high:.1f} points" in verdict
    )
    assert "Take lora if cost matters" in only(tmp_path / "4000")[1]
    assert "Take full; lora would do as well." in only(tmp_path / "100", margin=5)[1]


def test_a_cheaper_method_that_leads_on_test_is_said_to(tmp_path):
    write_runs(tmp_path, "full", [0.8] * 3, validation=0.9, trainable=200_000)
    write_runs(tmp_path, "lora", [0.82] * 3, wrong=range(200, 272))
    assert "instead of 200,000 and leads by 2.0 points on test, but might lose up to" in only(tmp_path)[1]


def test_a_cheaper_method_need_not_be_equivalent_to_be_shown_to_lose_little(tmp_path):
    write_runs(tmp_path, "full", [0.8] * 3, rows=4000, validation=0.9, trainable=200_000)
    write_runs(tmp_path, "lora", [0.806] * 3, rows=4000, wrong=range(124, 900))
    contest, verdict, _ = only(tmp_path)
    assert contest.differences["full", "lora"].outcome == "unresolved"
    assert "Take lora if cost matters: it trains 1,000 parameters instead of 200,000, and is shown" in verdict


def test_noisy_seeds_ask_for_more_and_one_seed_cannot_judge(tmp_path):
    write_runs(tmp_path / "three", "lora", [0.86, 0.80, 0.89], rows=2000)
    write_runs(tmp_path / "three", "sam", [0.80] * 3, rows=2000)
    verdict = only(tmp_path / "three")[1]
    assert "seeds could settle this" in verdict
    write_run(tmp_path / "one", "lora", test=0.95)
    write_run(tmp_path / "one", "sam", test=0.55)
    contest, verdict, _ = only(tmp_path / "one")
    assert contest.differences["lora", "sam"].outcome == "unresolved"
    assert "A difference can't be judged on one seed. Add seeds" in verdict


def test_the_headline_names_equivalent_methods_beside_unresolved_ones(tmp_path):
    write_runs(tmp_path, "full", [0.8] * 3, rows=4000, validation=0.9)
    write_runs(tmp_path, "ia3", [0.8] * 3, rows=4000)
    write_runs(tmp_path, "lora", [0.806] * 3, rows=4000, wrong=range(124, 900))
    assert only(tmp_path)[1].startswith(
        "Take full, though it is not shown to be better than lora; ia3 would do as well."
    )


def test_many_rivals_on_few_seeds_are_named_together(tmp_path):
    write_runs(tmp_path, "lora", [0.84, 0.78, 0.81])
    for method in ("sam", "ia3", "dora", "vera"):
        write_runs(tmp_path, method, [0.80, 0.81, 0.80])
    contest, verdict, _ = only(tmp_path)
    assert verdict.startswith("Take lora, though it is not shown to be better than the other 4 methods.")
    assert len(pet.compare(tmp_path).verdicts[0].reasons) <= 3
    hints = {row[-1] for row in tables.pairs(contest).rows if "lora" in row}
    assert hints == {"more seeds and test rows"}


def test_the_same_scores_on_other_rows_are_less_certain(tmp_path):
    write_runs(tmp_path, "a", [0.8] * 3)
    write_runs(tmp_path, "same rows", [0.76] * 3)
    write_runs(tmp_path, "other rows", [0.76] * 3, wrong=range(200, 296))
    differences = only(tmp_path)[0].differences
    assert [differences["a", name].outcome for name in ("same rows", "other rows")] == [
        "better",
        "unresolved",
    ]


def test_the_choices_intervals_are_corrected_for_its_rivals_in_its_own_table_alone(tmp_path):
    def width(*pair, **options):
        low, high = pet.compare(tmp_path, **options).contests[0].differences[pair].interval
        return high - low

    write_runs(tmp_path, "a", [0.8] * 5)
    write_runs(tmp_path, "b", [0.7] * 5)
    alone = width("a", "b")
    for method in "ab":
        write_runs(tmp_path, method, [0.7] * 5, task="wnli")
    assert width("a", "b") == alone
    write_runs(tmp_path, "c", [0.6] * 5)
    write_runs(tmp_path, "d", [0.5] * 5)
    # The same number of rows set a apart from b as b from c.
    assert alone < width("a", "b") == width("a", "b", baseline="b") < width("b", "c", baseline="b")
    assert width("b", "c", baseline="b") < width("b", "c")
    with_baseline = pet.compare(tmp_path, baseline="b").contests[0].differences
    assert {*with_baseline} == {pair for other in "acd" for pair in [("b", other), (other, "b")]}
    with pytest.raises(pet.UserError, match="The choices are a, b, c, d"):
        pet.compare(tmp_path, baseline="e")


@pytest.mark.parametrize("baseline", [None, "head"])
def test_the_verdict_has_the_methods_that_could_be_best_and_the_most_that_the_choice_could_lose(
    tmp_path, baseline
):
    write_runs(tmp_path, "lora", CLOSE, validation=0.9)
    write_runs(tmp_path, "sam", [0.81] * 5, wrong=range(200, 276))
    write_runs(tmp_path, "head", [0.6] * 5)
    [verdict], lead = (
        pet.compare(tmp_path, baseline=baseline).verdicts,
        only(tmp_path)[0].differences["lora", "sam"],
    )
    assert (verdict.method, verdict.shortlist, verdict.regret) == ("lora", ["lora", "sam"], -lead.interval[0])
    assert (
        f"The best method is lora or sam. Taking lora loses at most {verdict.regret:.1f}"
        in verdict.reasons[1]
    )


def test_a_choice_that_beats_all_has_no_regret_one_that_loses_is_off_the_shortlist_and_one_seed_cannot_tell(
    tmp_path,
):
    for study, scores in {"wins": [0.9] * 3, "loses": [0.6] * 3, "unknown": [0.9]}.items():
        write_runs(tmp_path / study, "lora", scores, validation=0.95)
        write_runs(tmp_path / study, "sam", [0.75] * len(scores))
    wins, loses, unknown = (
        pet.compare(tmp_path / study).verdicts[0] for study in ("wins", "loses", "unknown")
    )
    assert (wins.shortlist, wins.regret) == (["lora"], 0)
    assert (loses.shortlist, loses.regret > 15) == (["sam"], True)
    assert (unknown.shortlist, unknown.regret) == (["lora", "sam"], None)


def test_rates_are_compared_on_the_seeds_that_all_have_and_a_diverged_one_loses(tmp_path):
    for seed, validation in enumerate([0.8, 0.6, 0.6]):
        write_run(tmp_path, seed=seed, lr=1e-3, test=0.7, validation=validation)
    write_run(tmp_path, lr=1e-4, test=0.9, validation=0.75)
    write_failure(tmp_path, lr=1e-2)
    [entry] = only(tmp_path)[0].entries
    assert (entry.lr, entry.test.mean, entry.failures) == (1e-3, pytest.approx(70), [])

    write_run(tmp_path, seed=1, lr=1e-4, validation=0.75)
    write_failure(tmp_path, seed=2, lr=1e-4, diverged=False)
    assert only(tmp_path)[0].entries[0].lr == 1e-4, "on seeds 0 and 1, because a crash says nothing"


def test_a_head_that_follows_the_rate_is_part_of_it(tmp_path):
    for lr in (1e-5, 1e-4):
        write_run(tmp_path, "full", lr=lr, head_follows_lr=True, spec_optimizer={"head_lr": lr})
        write_run(tmp_path, "lora", spec_optimizer={"head_lr": lr})
    assert labels(only(tmp_path)[0]) == ["full", "lora head_lr=0.0001", "lora head_lr=1e-05"]


def test_settings_that_differ_stay_apart_and_are_labelled_by_what_differs(tmp_path):
    write_run(tmp_path, "lora", spec_method={"r": 4, "dropout": 0})
    write_run(tmp_path, "lora", spec_method={"r": 8, "dropout": 0})
    for density in (0.010001, 0.010002):
        write_run(tmp_path, "sam", spec_method={"density": density})
    write_run(tmp_path, "bitfit", spec_data={"drop": 0.1}, spec_train={"steps": 27})
    expected = [
        "bitfit data.drop=0.1",
        "lora r=4",
        "lora r=8",
        "sam density=0.010001",
        "sam density=0.010002",
    ]
    assert labels(only(tmp_path)[0]) == expected
    write_run(tmp_path, "head", spec_train={"steps": 60}, epochs=None)
    assert {"head steps=60", "lora r=4 epochs=3 steps=30"} < {*labels(only(tmp_path)[0])}


def test_other_test_rows_make_another_table(tmp_path):
    for rows in (100, 200):
        write_run(tmp_path, rows=rows)
    titles = {contest.title for contest in pet.compare(tmp_path).contests}
    assert titles == {"rte with base, 100 test rows", "rte with base, 200 test rows"}


def test_runs_with_other_validation_rows_are_not_ranked_together(tmp_path):
    for method in ("lora", "sam"):
        write_run(tmp_path, method, spec_data={"rows": {"validation": method, "test": "the same"}})
    contests = pet.compare(tmp_path).contests
    assert sorted(map(labels, contests)) == [["lora"], ["sam"]]
    assert all("validation rows" in contest.title for contest in contests)


def test_standings_cover_the_tasks_that_all_methods_have(tmp_path):
    scores = {"one": (0.9, 0.8, 0.7), "two": (0.6, 0.7, 0.7), "partial": (0.5, 0.9)}
    for task, row in scores.items():
        for method, test in zip("abc", row, strict=False):
            write_run(tmp_path, method, test=test, task=task)
            write_run(tmp_path, method, test=0.5, task=task, rows=10)  # A quick trial, which does not count.
    write_run(tmp_path, "a", task="one", spec_data={"drop": 0.1})
    [standings] = pet.compare(tmp_path).standings
    assert standings.tasks == ["one", "two"]
    found = [(row.label, row.test_rank, round(row.test_mean, 6)) for row in standings.rows]
    assert found == [("b", 1.75, 75), ("a", 2, 75), ("c", 2.25, 70)]


def test_a_loss_is_better_when_lower_and_is_not_averaged_with_accuracy(tmp_path):
    for method, chance in {"a": 0.9, "b": 0.6}.items():
        write_runs(tmp_path, method, [0.8] * 2)
        metrics = {
            split: {"loss": stats.entropy([1, 0], [chance, 1 - chance])} for split in ("validation", "test")
        }
        for folder in write_runs(tmp_path, method, [1] * 2, task="other", metric="loss", metrics=metrics):
            path = folder / "predictions" / "test.jsonl"
            path.write_text(path.read_text().replace("0.5", str(chance)))
    comparison = pet.compare(tmp_path)
    assert (comparison.verdicts[0].method, comparison.contests[0].differences["a", "b"].outcome) == (
        "a",
        "better",
    )
    assert [row.test_mean for row in comparison.standings[0].rows] == [None, None]


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"trainable": 5000}, "budgets are unequal. Trainable parameters: lora 1,000; sam 5,000"),
        ({"budgets": [{"asked": "1%", "share_used": 0.5, "fit": "at_ceiling"}]}, "sam (50% of 1%)"),
        ({"environment": {"versions": {"torch": "2.11"}}}, "torch 2.11 and 2.13"),
        ({"wrong": range(0, 400, 2)}, "collapsed to one class or value for every test row: sam (seed 0,1)"),
        ({"curve": [0.6, 0.7, 0.8]}, "still improving at their last step: sam (seed 0,1)"),
        ({"truncated": {"validation": 100, "test": 140}}, "30% of the rows were truncated"),
        ({"line": lambda row: {"cut_off": True} if row < 80 else {}}, "cut off for sam (20%)"),
    ],
)
def test_warnings(tmp_path, changes, expected):
    write_runs(tmp_path, "lora", [0.8] * 2)
    write_runs(tmp_path, "sam", [0.8] * 2, **changes)
    assert expected in only(tmp_path)[2]


@pytest.mark.parametrize(
    "changes",
    [
        {"trainable": 10, "has_size": False},
        {"trainable": 10, "budgets": [{"asked": "1%", "share_used": 0.01, "fit": "no_knob"}]},
        {"truncated": {"validation": 2, "test": 1}},
        {"environment": {"device": "GPU"}},
    ],
)
def test_what_changes_no_conclusion_is_no_warning(tmp_path, changes):
    write_runs(tmp_path, "lora", [0.8] * 2)
    write_runs(tmp_path, "bitfit", [0.8] * 2, **changes)
    assert only(tmp_path)[2] == ""


def test_unequal_seeds_and_tuning_are_named_but_an_extended_search_is_equal_effort(tmp_path):
    for method, rates in {"lora": [1, 2, 3], "sam": [1, 2, 3, 4, 5]}.items():
        for lr in rates:
            write_run(tmp_path, method, lr=lr, tune=3, test=0.8 if lr == 2 else 0.7)
    assert only(tmp_path)[2] == ""
    write_runs(tmp_path, "adapter", [0.8] * 2)
    warnings = only(tmp_path)[2]
    assert "1 learning rate for adapter; 3 learning rates for lora and sam" in warnings
    assert "0,1 for adapter; 0 for lora and sam" in warnings


def test_times_come_only_from_like_hardware_and_load(tmp_path):
    usual = {"device": "CPU", "threads": 2, "load": 0.02}
    write_runs(tmp_path, "lora", [0.8] * 3, seconds=60)
    write_run(tmp_path, "sam", 0, seconds=80, environment=usual)
    write_run(tmp_path, "sam", 1, seconds=200, environment=usual | {"load": 0.5})
    write_run(tmp_path, "sam", 2, seconds=150, environment=usual | {"threads": 1})
    write_run(tmp_path, "full", seconds=5, environment=usual | {"device": "GPU"})
    contest = only(tmp_path)[0]
    assert {entry.label: entry.seconds for entry in contest.entries} == {"lora": 60, "sam": 80, "full": None}
    assert "leave out 3 runs on other hardware or under other load" in tables.scores(contest).note


def test_failures_are_shown_and_a_method_that_diverges_is_not_recommended(tmp_path):
    write_runs(tmp_path, "steady", [0.7] * 3)
    write_runs(tmp_path, "shaky", [0.9] * 2)
    write_failure(tmp_path, "shaky", 2)
    write_failure(tmp_path, "broken", diverged=False)
    contest, _, warnings = only(tmp_path)
    assert contest.recommended.label == "steady"
    assert [row[:2] for row in tables.scores(contest).rows] == [
        ["shaky", "2 of 3"],
        ["steady", "3"],
        ["broken", "0 of 1"],
    ]
    assert "Every run of broken failed" in warnings
    assert len(tables.failures(pet.compare(tmp_path)).rows) == 2


def edited(**changes):
    return lambda data: json.dumps(json.loads(data) | changes).encode()


@pytest.mark.parametrize(
    ("file", "damage", "expected"),
    [
        ("result.json", None, "unfinished"),
        ("result.json", lambda data: data[:40], "result.json is damaged"),
        ("result.json", lambda data: b"[]", "result.json is damaged"),
        ("result.json", edited(format=2), "Upgrade pet"),
        ("result.json", edited(seed="x"), "seed is missing or not valid"),
        ("result.json", edited(metrics={"test": {"accuracy": float("nan")}}), "metrics.test.accuracy"),
        ("result.json", edited(metrics={}), "it lacks 'validation'"),
        ("result.json", edited(parameters={}), "it lacks 'trainable'"),
        ("result.json", edited(spec={"optimizer": 1}), "result.json is damaged"),
        ("predictions/test.jsonl", None, "No such file"),
        ("predictions/test.jsonl", lambda data: data[:-20], "not valid JSON"),
        ("predictions/test.jsonl", lambda data: data.partition(b"\n")[2], "399 of 400 rows"),
    ],
)
def test_a_folder_that_cannot_be_used_is_named_and_skipped(tmp_path, file, damage, expected):
    bad, *_ = write_runs(tmp_path, "lora", [0.8] * 3)
    (bad / file).write_bytes(damage((bad / file).read_bytes())) if damage else (bad / file).unlink()
    comparison = pet.compare(tmp_path)
    assert expected in comparison.skipped[bad]
    assert seeds_of(comparison.contests[0].entries[0]) == [1, 2]


def test_a_run_counts_once_however_often_it_is_copied_or_linked(tmp_path):
    first, _ = write_runs(tmp_path / "a", "lora", [0.8, 0.9])
    copy = shutil.copytree(first, tmp_path / "b" / first.name)
    (tmp_path / "b" / "loop").symlink_to(tmp_path)
    comparison = pet.compare(tmp_path)
    assert (len(comparison.labels), [*comparison.skipped]) == (2, [copy])


def test_fus_analyses(tmp_path):
    write_varied_study(tmp_path)
    contest = pet.compare(tmp_path).contests[0]
    assert {name: [e.trainable for e in row] for name, row in size_series(contest).items()} == {
        "lora": [1000, 4000]
    }
    assert [(a.label, b.label) for a, b in thinned(contest)] == [("lora r=16 data.drop=0.1", "lora r=16")]
    stability, means = zip(*((-round(e.test.sd, 9), e.test.mean) for e in contest.entries), strict=True)
    assert spread_against_score(contest) == (pytest.approx(stats.spearmanr(stability, means).statistic), 5)
