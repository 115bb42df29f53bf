import numpy as np
import pytest
from scipy import stats

from experiments import verdicts
from pet.study.intervals import Pool, Seeds, judge, spread


def test_the_spread_is_students_interval():
    scores = [71.0, 74.5, 73.0, 69.0]
    found = spread(scores)
    assert found.sd == pytest.approx(stats.tstd(scores))
    assert found.interval == pytest.approx(tuple(stats.ttest_1samp(scores, 0).confidence_interval()))
    assert (spread([71.0]).sd, spread([71.0]).interval) == (None, None)


def judged(first, second, by_row, pairs=1, others=()):
    """Two methods' scores by seed, with no flips of their own, in a table that may have others."""
    each = [Seeds(len(scores), float(np.var(scores, ddof=1)), 0.0) for scores in (first, second, *others)]
    return judge(np.subtract(first, second), by_row, tuple(each[:2]), Pool.of(each), pairs, 1)


def level(pairs):
    return 1 - 0.03 / pairs


@pytest.mark.parametrize("pairs", [1, 6])
def test_with_the_noise_of_rows_alone_it_is_their_paired_t_interval(pairs):
    by_row = np.random.default_rng(0).choice([-100.0, 0, 100], 3000, p=[0.1, 0.75, 0.15])
    found = judged([by_row.mean()] * 4, [0] * 4, np.tile(by_row, (4, 1)), pairs)
    students = stats.ttest_1samp(by_row, 0).confidence_interval(level(pairs))
    assert found.interval == pytest.approx(tuple(students), abs=5e-3)


def test_with_the_noise_of_seeds_alone_and_like_methods_it_is_the_t_interval_of_an_analysis_of_variance():
    first, no_rows = np.array([2.0, 3.5, 1.0, 4.0]), np.zeros((4, 10**5))
    students = stats.ttest_ind(first, -first).confidence_interval(level(1))
    assert judged(first, -first, no_rows).interval == pytest.approx(tuple(students), abs=5e-3)
    # Three more methods lend their degrees of freedom.
    low, high = judged(first, -first, no_rows, others=[first + 5] * 3).interval
    error = stats.sem(first) * 2**0.5
    assert (low, high) == pytest.approx(stats.t.interval(level(1), 15, 2 * first.mean(), error), abs=5e-3)


def test_a_method_whose_seeds_happen_to_agree_is_not_taken_for_stable_and_an_unstable_one_pays_most():
    calm, usual, wild = ([80 - spread, 80, 80 + spread] for spread in (0, 1, 6))

    def width(first, second, others):
        return np.ptp(judged(first, second, np.zeros((3, 10**5)), others=others).interval)

    assert width(calm, usual, [usual] * 6) > 0.9 * width(usual, usual, [usual] * 6)
    assert width(wild, usual, [usual] * 6) > 2 * width(usual, usual, [wild, *[usual] * 5])


def test_the_flips_are_the_variance_that_independent_rows_give_a_score():
    right = 100.0 * (np.random.default_rng(0).random((400, 250)) < 0.8)
    found = Seeds.of(right.mean(axis=1), right)
    assert (found.variance, found.flips) == pytest.approx([100**2 * 0.8 * 0.2 / 250] * 2, rel=0.15)


def test_agreeing_on_every_row_is_a_tie_only_if_the_rows_are_many():
    few, many = (judged(np.zeros(10), np.zeros(10), np.zeros((10, rows))) for rows in (56, 1500))
    assert (few.outcome, few.seeds_needed, many.outcome) == ("unresolved", None, "equivalent")


def test_the_seeds_that_it_asks_for_are_the_fewest_that_settle_it():
    def with_seeds(count):
        scores = 2 * stats.zscore(np.arange(count), ddof=1)
        return judged(scores + 2, -scores, np.zeros((count, 2000)))

    needed = with_seeds(3).seeds_needed
    assert (with_seeds(needed - 1).outcome, with_seeds(needed).outcome) == ("unresolved", "better")
    assert (-with_seeds(needed)).outcome == "worse"


@pytest.mark.parametrize("world", verdicts.WORLDS, ids=lambda world: world.name)
def test_a_short_simulation_claims_few_false_differences(world, monkeypatch):
    monkeypatch.setitem(verdicts.REPORTS, 4, 300)
    assert verdicts.false_claims(world, seeds=3, methods=4, rows=277) <= 0.05


def test_three_seeds_find_most_gaps_of_five_points_among_many_methods(monkeypatch):
    monkeypatch.setitem(verdicts.REPORTS, 8, 150)
    assert verdicts.power(seeds=3, methods=8, rows=1500, gap=5) >= 0.7
    assert verdicts.half_width(seeds=3, methods=8, rows=408) <= 5.5
    assert verdicts.regret_covers(verdicts.TYPICAL, methods=8, gap=1) >= 0.95


def test_the_luckiest_of_many_methods_is_seldom_taken_for_better_with_many_seeds(monkeypatch):
    monkeypatch.setitem(verdicts.REPORTS, 8, 300)
    assert verdicts.false_claims(verdicts.WORLDS[1], seeds=20, methods=8, rows=277) <= 0.05
