import math

import pytest

import pet
from pet.study.records import read_records
from pet.sweep.tuning import search
from tests.studies import write_failure, write_run


def searched(folder, count, best, diverges_from=math.inf):
    """Plays a search out, where validation peaks at the rate `best`."""
    tried = []
    while not (found := search(9.0, count, tried.__contains__, read_records(folder)[0])).is_over:
        for lr in sorted({*found.rates} - {*tried}):
            tried.append(lr)
            if lr >= diverges_from:
                write_failure(folder, lr=lr)
            else:
                # The test rows like the opposite.
                validation = 0.9 - abs(math.log(lr / best)) / 100
                write_run(folder, lr=lr, validation=validation, test=1.5 - validation, rows=20)
    return tried, found.winner


@pytest.mark.parametrize(
    ("count", "best", "expected", "winner"),
    [
        (3, 9, [3, 9, 27], 9),
        (3, 27, [3, 9, 27, 81], 27),
        (3, 1, [3, 9, 27, 1, 0.3333], 1),
        (3, 10_000, [3, 9, 27, 81, 243], 243),
        (5, 27, [1, 3, 9, 27, 81], 27),
        (2, 9, [3, 9, 27], 9),
        (1, 1000, [9], 9),
    ],
)
def test_a_winner_at_the_edge_extends_the_range_at_most_twice(tmp_path, count, best, expected, winner):
    assert searched(tmp_path, count, best) == (expected, winner)
    assert pet.compare(tmp_path).contests[0].entries[0].lr == winner
    assert searched(tmp_path, count, best) == (expected, winner), "with every trial there from the start"


@pytest.mark.parametrize(
    ("limit", "expected", "winner"),
    [(27, [3, 9, 27], 9), (3, [3, 9, 27, 1, 0.3333], 1), (0, [3, 9, 27, 1, 0.3333], None)],
)
def test_a_trial_that_diverges_just_loses(tmp_path, limit, expected, winner):
    assert searched(tmp_path, 3, 1000, diverges_from=limit) == (expected, winner)
