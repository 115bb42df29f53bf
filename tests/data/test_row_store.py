import tracemalloc
from unittest.mock import patch

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pet import PetError, UserError
from pet.data.row_store import Rows
from pet.data.rows import Row

MESSAGES = st.lists(st.fixed_dictionaries({"role": st.text(), "content": st.text()}), max_size=2)
INPUTS = st.fixed_dictionaries({"text": st.text()}, optional={"text_pair": st.text(), "messages": MESSAGES})
NUMBERS = st.integers(0, 99)
LABELS = st.sampled_from([NUMBERS, st.floats(-9, 9), st.text(), st.lists(NUMBERS).map(tuple)])


def rows_with(labels):
    return st.lists(st.builds(Row, INPUTS, st.none() | labels, st.none() | st.text(), NUMBERS), min_size=2)


@given(LABELS.flatmap(rows_with))
def test_rows_come_back_as_they_were(given):
    with patch("pet.data.row_store._ROWS_PER_BATCH", 3):
        rows = Rows.of(given)
        assert (list(rows), rows[-1], rows[1:]) == (given, given[-1], given[1:])
        assert rows.labels == [row.label for row in given]
        assert list(rows.take([-1, 0])) == [given[-1], given[0]]
        assert list(rows.take([1]).renumbered()) == [given[1]._replace(index=0)]


def test_their_texts_take_no_memory_even_after_they_are_read():
    Rows.of([Row.of("The libraries are imported first.")])
    tracemalloc.start()
    rows = Rows.of(Row.of(f"{index:10000}") for index in range(3000))
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 2**20
    before = psutil.Process().memory_info()
    assert sum(int(row.text) for row in rows) == sum(range(3000))
    assert getattr(psutil.Process().memory_info(), "shared", 0) - getattr(before, "shared", 0) < 2**24


def test_a_temporary_folder_that_fails_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "missing"))
    with pytest.raises(PetError, match=r"missing.*Set TMPDIR"):
        Rows.of([Row.of("text")])


def test_inputs_of_mixed_types_are_refused():
    with pytest.raises(UserError, match="the same types"):
        Rows.of([Row.of("a", weight=1), Row.of("b", weight="heavy")])
