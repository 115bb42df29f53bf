from collections import Counter
from itertools import chain, islice

import pytest

from pet.data.samplers import batches_of, turns


def epochs(strata, sampler, count, seed=0):
    batches = batches_of(strata, sampler, 4, seed)
    return [list(islice(batches, -(-len(strata) // 4))) for _ in range(count)]


def test_random_takes_every_row_once_in_each_epoch_in_a_new_order():
    first, second = epochs(range(10), "random", 2)
    assert [len(batch) for batch in first] == [4, 4, 2]
    assert sorted(chain(*first)) == sorted(chain(*second)) == list(range(10))
    assert first != second
    assert epochs(range(10), "random", 1, seed=1) != [first]


def test_sequential_keeps_the_order_of_the_file():
    assert epochs(range(6), "sequential", 2, seed=3) == [[[0, 1, 2, 3], [4, 5]]] * 2


def test_balanced_draws_the_classes_alike_and_repeats_no_row_before_it_must():
    strata = ["common"] * 27 + ["rare"] * 2 + ["single"]
    drawn = [list(chain(*epoch)) for epoch in epochs(strata, "balanced", 3)]
    for epoch in drawn:
        assert Counter(strata[row] for row in epoch) == {"common": 10, "rare": 10, "single": 10}
        assert (epoch.count(27), epoch.count(28)) == (5, 5)
    assert len({row for row in drawn[0] + drawn[1] if row < 27}) == 20
    assert {*chain(*drawn)} == {*range(30)}
    assert epochs(strata, "balanced", 1, seed=1) != epochs(strata, "balanced", 1)


@pytest.mark.parametrize(("shares", "expected"), [([9, 1], [27, 3]), ([1, 1], [15, 15]), ([3, 1], [23, 7])])
def test_tasks_get_their_shares_of_the_steps_in_a_mixed_order(shares, expected):
    order = list(islice(turns(shares, 10, seed=0), 30))
    assert [order.count(0), order.count(1)] == expected
    assert order[:10] != sorted(order[:10]) or order[10:20] != sorted(order[10:20])
