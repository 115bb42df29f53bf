"""Dealing a step's rows into a pipeline's micro-batches."""

from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pet.training.shares import deal_evenly, deal_for_stages

LENGTHS = st.lists(st.integers(1, 200), min_size=1, max_size=40)


def dealt(lengths, rows, packed, most_tokens=None, deal=deal_evenly):
    """The lengths in each micro-batch, and its tokens."""

    def tokens_in(some):
        return sum(row[0] for row in some) if packed else len(some) * max(some)[0]

    model = SimpleNamespace(pads=not packed, tokens_in=tokens_in)
    tokens = SimpleNamespace(lengths=lengths, sizes_of=lambda row: SimpleNamespace(sequences=[lengths[row]]))
    hands = deal(model, rows, most_tokens, tokens, range(len(lengths)))
    assert sorted(row for hand in hands for row in hand) == [*range(len(lengths))]
    return hands, [tokens_in([[lengths[row]] for row in hand]) for hand in hands]


@given(LENGTHS, st.integers(1, 8))
def test_packed_ones_differ_by_no_more_than_a_row(lengths, rows):
    hands, tokens = dealt(lengths, rows, packed=True)
    assert len(hands) == -(-len(lengths) // rows)
    assert max(tokens) - min(tokens) <= min(lengths[row] for row in hands[tokens.index(max(tokens))])


def test_padded_ones_hold_rows_of_like_length():
    assert dealt([10, 40, 9, 10, 20, 19, 8], 3, packed=False) == ([[1], [4, 5], [0, 3, 2, 6]], [40, 40, 40])


@given(LENGTHS, st.integers(1, 8), st.booleans(), st.integers(1, 500))
def test_only_a_single_row_goes_beyond_max_tokens(lengths, rows, packed, most):
    hands, tokens = dealt(lengths, rows, packed, most, deal_for_stages)
    assert all(hands)
    assert all(len(hand) == 1 or size <= most for hand, size in zip(hands, tokens, strict=True))


@pytest.mark.parametrize("packed", [True, False])
@pytest.mark.parametrize(("rows", "sizes"), [(4, [2, 4, 4, 4, 2]), (1, [1] * 16), (16, [16])])
def test_the_first_and_the_last_are_halves(rows, sizes, packed):
    assert [*map(len, dealt([10] * 16, rows, packed, deal=deal_for_stages)[0])] == sizes
