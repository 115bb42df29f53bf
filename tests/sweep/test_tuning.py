import math

import pytest

from pet.config.schema import TRIAL_SEEDS
from pet.sweep.tuning import TrialScore, search, with_fallbacks

FIRST, SECOND = TRIAL_SEEDS


def searched(count, score):
    """Play a search around the learning rate 9 out, one round at a time."""
    ended = {}
    while not (found := search(9.0, count, ended.get)).is_over:
        ended |= {trial: score(*trial) for trial in found.trials}
    assert found == search(9.0, count, lambda trial: score(*trial)), "with all trials there from the start"
    return [trial.lr for trial in found.trials], found.winner


def peak(best, slope=10, diverges_from=math.inf):
    def score(lr, _):
        is_sound = lr < diverges_from
        return TrialScore(True, 90 - slope * abs(math.log(lr / best)), -1) if is_sound else TrialScore(False)

    return score


@pytest.mark.parametrize(
    ("count", "best", "expected", "winner"),
    [
        (3, 9, [3, 9, 27, 5.196, 15.59], 9),
        (3, 14, [3, 9, 27, 5.196, 15.59], 15.59),
        (3, 27, [3, 9, 27, 81, 15.59, 46.77], 27),
        (3, 1, [3, 9, 27, 1, 0.3333, 0.5774, 1.732], 1),
        (3, 10_000, [3, 9, 27, 81, 243, 140.3, 420.9], 420.9),
        (5, 27, [1, 3, 9, 27, 81, 15.59, 46.77], 27),
        (2, 9, [3, 9, 27, 5.196, 15.59], 9),
        (1, 1000, [], 9),
    ],
)
def test_the_range_grows_at_most_twice_and_then_half_steps_are_tried(count, best, expected, winner):
    assert searched(count, peak(best)) == (expected, winner)


@pytest.mark.parametrize(("limit", "winner"), [(27, 15.59), (3, 1.732), (0, None)])
def test_a_trial_that_diverges_just_loses(limit, winner):
    assert searched(3, peak(1000, diverges_from=limit))[1] == winner


def test_a_trial_that_collapsed_loses_to_a_lower_score():
    assert searched(3, lambda lr, _: TrialScore(lr < 20, 60 if lr > 20 else 50 + lr / 10, -1))[1] == 15.59


@pytest.mark.parametrize(("on_the_second_seed", "winner"), [(79.9, 9), (80.5, 15.59)])
def test_a_near_tie_goes_to_the_better_mean_over_two_seeds(on_the_second_seed, winner):
    scores = {(9, FIRST): 80, (9, SECOND): 80, (15.59, FIRST): 79.8, (15.59, SECOND): on_the_second_seed}
    found = searched(3, lambda lr, seed: TrialScore(True, scores.get((lr, seed), 70), -1))
    assert found == ([3, 9, 27, 5.196, 15.59, 9, 15.59], winner)


@pytest.mark.parametrize(
    ("limit", "expected"), [(20, [15.59]), (10, [15.59, 5.196]), (0, [15.59, 5.196, 1.732])]
)
def test_a_winner_whose_seeds_break_down_is_lowered_at_most_twice(limit, expected):
    assert with_fallbacks(15.59, [3, 9, 27, 5.196, 15.59], lambda lr: lr > limit) == expected
