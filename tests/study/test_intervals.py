from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from experiments import verdicts
from experiments.verdicts import Plan
from pet.study.intervals import Level, over_tasks
from pet.study.panel import Panel, Sample, by_group

NO_ROWS = np.zeros((10, 10**4))


def panel(first, second, by_row=NO_ROWS, others=()):
    """Methods' scores by seed. Only the first has rows that matter, and they have no flips."""
    rows = [by_row[: len(first)], *[0 * by_row[: len(first)]] * (1 + len(others))]
    each = zip((first, second, *others), rows, strict=True)
    return Panel({n: Sample(range(len(s)), np.array(s, float), own) for n, (s, own) in enumerate(each)}, 1, 1)


def judged(*arguments, alpha=0.05, **options):
    return panel(*arguments, **options).difference(0, 1, Level(alpha))


@pytest.mark.parametrize("alpha", [0.05, 0.005])
def test_with_the_noise_of_rows_alone_it_is_their_paired_t_interval(alpha):
    by_row = np.random.default_rng(0).choice([-100.0, 0, 100], 3000, p=[0.1, 0.75, 0.15])
    found = judged([by_row.mean()] * 4, [0] * 4, np.tile(by_row, (4, 1)), alpha=alpha)
    students = stats.ttest_1samp(by_row, 0).confidence_interval(1 - alpha)
    assert found.interval == pytest.approx(tuple(students), abs=5e-3)


def test_with_the_noise_of_seeds_alone_and_like_methods_it_is_the_t_interval_of_an_analysis_of_variance():
    first = np.array([2.0, 3.5, 1.0, 4.0])
    students = stats.ttest_ind(first, -first).confidence_interval()
    assert judged(first, -first).interval == pytest.approx(tuple(students), abs=5e-3)
    # Three more methods lend their degrees of freedom.
    low, high = judged(first, -first, others=[first + 5] * 3).interval
    error = stats.sem(first) * 2**0.5
    assert (low, high) == pytest.approx(stats.t.interval(0.95, 15, 2 * first.mean(), error), abs=5e-3)


def test_a_method_whose_seeds_happen_to_agree_is_not_taken_for_stable_and_an_unstable_one_pays_most():
    calm, usual, wild = ([80 - spread, 80, 80 + spread] for spread in (0, 1, 6))

    def width(first, second, others):
        return judged(first, second, others=others).half_width

    assert width(calm, usual, [usual] * 6) > 0.9 * width(usual, usual, [usual] * 6)
    assert width(wild, usual, [usual] * 6) > 2 * width(usual, usual, [wild, *[usual] * 5])


def test_validation_can_show_more_luck_than_the_test_rows_but_cannot_explain_theirs_away():
    alone = panel([79, 80, 81], [79, 80, 81])

    def width(validation):
        samples = {name: replace(s, validation=np.array(validation)) for name, s in alone.samples.items()}
        return replace(alone, samples=samples, validation_ratio=1).leads(0)[1].half_width

    assert width([70, 70, 70]) == alone.leads(0)[1].half_width
    assert width([67, 70, 73]) == pytest.approx(((1 + 9) / 2) ** 0.5 * width([70, 70, 70]), rel=1e-3)


def test_the_flips_are_the_variance_that_independent_rows_give_a_score():
    right = 100.0 * (np.random.default_rng(0).random((400, 250)) < 0.8)
    found = Sample(range(400), right.mean(axis=1), right)
    assert (found.variance, found.flips) == pytest.approx([100**2 * 0.8 * 0.2 / 250] * 2, rel=0.15)


def test_groups_give_the_variance_that_resampling_whole_groups_does():
    random = np.random.default_rng(0)
    sizes = random.integers(1, 9, 300)
    groups = np.repeat(np.arange(300), sizes)
    right = 100.0 * (random.random(300)[groups] + 0.3 * random.random(len(groups)) < 0.9)
    drawn = random.integers(300, size=(4000, 300))
    resampled = np.bincount(groups, right)[drawn].sum(axis=1) / sizes[drawn].sum(axis=1)
    assert stats.sem(by_group(right, groups)) == pytest.approx(resampled.std(), rel=0.05)


def test_the_mean_over_like_tasks_is_as_sure_as_one_task_with_all_their_rows():
    by_row = np.random.default_rng(0).choice([-100.0, 0, 100], (3, 1000), p=[0.1, 0.75, 0.15])
    found = over_tasks([judged([own.mean()] * 2, [0] * 2, np.tile(own, (2, 1))) for own in by_row], Level())
    assert found.interval == pytest.approx(
        tuple(stats.ttest_1samp(by_row.ravel(), 0).confidence_interval()), abs=5e-3
    )


def test_agreeing_on_every_row_is_a_tie_only_if_the_rows_are_many():
    few, many = (
        replace(panel([0] * 10, [0] * 10, np.zeros((10, rows))), reach=100).leads(0)[1] for rows in (56, 1500)
    )
    assert (few.outcome, few.seeds_needed, many.outcome) == ("unresolved", None, "equivalent")


def test_the_seeds_that_it_asks_for_are_the_fewest_that_settle_it():
    def with_seeds(count):
        scores = 2 * stats.zscore(np.arange(count), ddof=1)
        return judged(scores + 2, -scores, np.zeros((count, 2000)))

    needed = with_seeds(3).seeds_needed
    assert (with_seeds(needed - 1).outcome, with_seeds(needed).outcome) == ("unresolved", "better")
    assert (-with_seeds(needed)).outcome == "worse"


@pytest.mark.parametrize(
    ("world", "plan"),
    [
        *((world, Plan(3)) for world in verdicts.WORLDS),
        (verdicts.WORLDS[1], Plan(3, max_seeds=10)),
        (verdicts.TYPICAL, Plan(3, tasks=3)),
    ],
)
def test_a_short_simulation_claims_few_false_differences(world, plan, monkeypatch):
    monkeypatch.setitem(verdicts.REPORTS, 4, 200)
    assert verdicts.false_claims(world, plan, methods=4, rows=277) <= 0.05


def test_three_seeds_find_most_gaps_of_five_points_among_many_methods(monkeypatch):
    monkeypatch.setitem(verdicts.REPORTS, 8, 120)
    # So few reports know a share of 80% to about 3 points.
    assert verdicts.power(Plan(3), methods=8, rows=1500, gap=5) >= 0.75
    assert verdicts.half_width(Plan(3), methods=8, rows=408) <= 5.5
    assert verdicts.regret_covers(verdicts.TYPICAL, Plan(3), methods=8, gap=1) >= 0.95


def test_the_luckiest_of_many_methods_is_seldom_taken_for_better_with_many_seeds(monkeypatch):
    monkeypatch.setitem(verdicts.REPORTS, 8, 200)
    assert verdicts.false_claims(verdicts.WORLDS[1], Plan(20), methods=8, rows=277) <= 0.05
