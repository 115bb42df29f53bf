import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pet import PetError
from pet.data import row_store
from pet.data.row_store import Rows
from pet.data.rows import Row


@given(
    st.lists(st.builds(Row, st.integers(0, 99), st.text(), st.none() | st.text(), st.integers()), min_size=2)
)
def test_rows_come_back_as_they_were(given):
    rows = Rows.of(given)
    assert (list(rows), rows[-1], rows[1:]) == (given, given[-1], given[1:])
    assert list(rows.take([1, 0])) == [given[1], given[0]]
    assert list(rows.take([1]).renumbered()) == [given[1]._replace(index=0)]


def test_their_texts_take_no_memory():
    tracemalloc.start()
    rows = Rows.of(Row(index, f"{index:10000}", None, 0) for index in range(3000))
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 2**20
    assert int(rows[2999].text) == 2999


def test_a_temporary_folder_that_fails_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(row_store, "_BYTES_IN_MEMORY", 1)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "missing"))
    with pytest.raises(PetError, match=r"missing.*Set TMPDIR"):
        Rows.of([Row(0, "text", None, 0)])


def test_labels_that_are_texts_come_whole():
    assert Rows.of([Row(0, "a", None, "ja"), Row(1, "b", None, "nein")]).take([1]).labels == ["nein"]
