"""Dealing a step's rows into a pipeline's micro-batches."""

from functools import partial
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pet.pipeline.batching import balance_evenly, balance_for_stages

LENGTHS = st.lists(st.integers(1, 200), min_size=1, max_size=40)


def balanced(lengths, rows, packed, most_tokens=None, balance=balance_evenly):
    """The lengths in each micro-batch, and its tokens."""

    def tokens_in(some):
        return sum(row[0] for row in some) if packed else len(some) * max(some)[0]

    model = SimpleNamespace(passes=SimpleNamespace(pads=not packed, tokens_in=tokens_in))
    tokens = SimpleNamespace(lengths=lengths, size_of=lambda row: SimpleNamespace(sequences=[lengths[row]]))
    shards = balance(model, rows, most_tokens, tokens, range(len(lengths)))
    assert sorted(row for shard in shards for row in shard) == [*range(len(lengths))]
    return shards, [tokens_in([[lengths[row]] for row in shard]) for shard in shards]


@given(LENGTHS, st.integers(1, 8))
def test_packed_ones_differ_by_no_more_than_a_row(lengths, rows):
    shards, tokens = balanced(lengths, rows, packed=True)
    assert len(shards) == -(-len(lengths) // rows)
    assert max(tokens) - min(tokens) <= min(lengths[row] for row in shards[tokens.index(max(tokens))])


def test_padded_ones_hold_rows_of_like_length():
    assert balanced([10, 40, 9, 10, 20, 19, 8], 3, packed=False) == (
        [[1], [4, 5], [0, 3, 2, 6]],
        [40, 40, 40],
    )


@given(LENGTHS, st.integers(1, 8), st.booleans(), st.integers(1, 500))
def test_only_a_single_row_goes_beyond_max_tokens(lengths, rows, packed, most):
    shards, tokens = balanced(lengths, rows, packed, most, partial(balance_for_stages, 2))
    assert all(shards)
    assert all(len(shard) == 1 or size <= most for shard, size in zip(shards, tokens, strict=True))


@pytest.mark.parametrize("packed", [True, False])
@pytest.mark.parametrize(
    ("processes", "rows", "sizes"),
    [(3, 4, [2, 4, 4, 4, 2]), (2, 4, [2, 2, 4, 4, 2, 2]), (2, 1, [1] * 16), (2, 16, [16])],
)
def test_the_first_and_the_last_are_halves_in_a_number_that_interleaves(processes, rows, sizes, packed):
    shards, _ = balanced([10] * 16, rows, packed, balance=partial(balance_for_stages, processes))
    assert [*map(len, shards)] == sizes
