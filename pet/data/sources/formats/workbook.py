"""Excel's xlsx files. A sheet is read once and kept, because that is slow and no sheet is large."""

import re
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import datetime, time
from io import BytesIO
from itertools import islice
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from pet.data.sources.formats import grid
from pet.data.sources.formats.dialect import Dialect
from pet.data.sources.formats.text import (
    MOST_IN_MEMORY,
    check_compression,
    first_bytes,
    opened,
    unpacked_size,
)
from pet.data.sources.tables import Table, Uncomputed
from pet.data.spelling import column_key, is_blank, quoted
from pet.errors import UserError, first_line

_KEY = "task.sheet (--sheet to predict)"

_NEAR = 100
_REFERS_TO_CELLS = re.compile(r"=(.*[(,;!&+*/-])?\$?[A-Z]{1,3}\$?\d+\b")

Sheet = dict[int, dict[int, Any]]
"""A sheet holds the cells that are not blank, by row number and column position."""


def is_workbook(start: bytes) -> bool:
    return start.startswith(b"PK\x03\x04")


def sheet_titles(path: Path) -> list[str]:
    """Return the titles of the sheets, or an empty list for a file of another format."""
    if not is_workbook(first_bytes(path, str(path))):
        return []
    with _workbook(_contents(path, str(path)), str(path), results=False) as book:
        return book.sheetnames


def table(path: Path, name: str, dialect: Dialect) -> Table:
    contents = _contents(path, name)
    with _workbook(contents, name, results=False) as book:
        starts = {sheet.title: dict(islice(_rows(sheet), 10)) for sheet in book.worksheets}
        visible = [sheet.title for sheet in book.worksheets if sheet.sheet_state == "visible"]
        title = _choose(name, starts, visible, dialect)
        rows = dict(_rows(book[title]))
    if any(str(cell).startswith("=") for cells in rows.values() for cell in cells.values()):
        with _workbook(contents, name, results=True) as book:
            _put_results(rows, dict(_rows(book[title])))
    _fill_merged_cells(rows, contents, name, title)

    notes = []
    if sum(map(bool, starts.values())) > 1:
        if not dialect.sheet:
            notes.append(f"Of the sheets of {name}, '{title}' was read. To choose, set {_KEY}.")
        name = f"{name}, sheet '{title}'"

    def lines() -> Iterator[grid.Line]:
        """Pad all rows to one width, so that a note beside the table is a column without a name."""
        return ((f"{name}, row {n}", [cells.get(c, "") for c in columns]) for n, cells in rows.items())

    used = {column for cells in rows.values() for column in cells}
    # Of the columns far to the right, the empty ones are left out.
    columns = sorted(used | {*range(max((column for column in used if column < _NEAR), default=0))})
    return grid.table(name, lines, dialect, notes)


def _contents(path: Path, name: str) -> bytes:
    if unpacked_size(path, name) <= MOST_IN_MEMORY:
        with opened(path, name) as file:
            contents = file.read()
        with _reading(name):
            size = sum(part.file_size for part in ZipFile(BytesIO(contents)).infolist())
        check_compression(name, len(contents), size)
        if size <= MOST_IN_MEMORY:
            return contents
    raise UserError(f"{name} unpacks to over 1 GB, which is the limit for a workbook. Save it as CSV.")


def _fill_merged_cells(rows: Sheet, contents: bytes, name: str, title: str) -> None:
    """Copy a vertically merged cell into each of its rows. openpyxl's read-only mode hides the merges."""
    import openpyxl

    with _reading(name):
        archive = ZipFile(BytesIO(contents))
        if any(b"mergeCell " in archive.read(part) for part in archive.namelist() if "worksheets/" in part):
            for merged in openpyxl.load_workbook(BytesIO(contents))[title].merged_cells.ranges:
                left, top, right, bottom = merged.bounds
                if left == right and (value := rows.get(top, {}).get(left - 1)) is not None:
                    for number in rows.keys() & range(top, bottom + 1):
                        rows[number][left - 1] = value


def _choose(name: str, starts: dict[str, Sheet], visible: list[str], dialect: Dialect) -> str:
    if dialect.sheet:
        for title in starts:
            if column_key(title) == column_key(dialect.sheet):
                return title
        raise UserError(f"{name} has no sheet '{dialect.sheet}'. Set {_KEY} to one of {quoted(starts)}.")

    def is_table(title: str) -> bool:
        """Rule out a cover sheet or a page of notes, which has few lines or one column."""
        return sum(len(row) > 1 for row in starts[title].values()) > 5

    def has_the_columns(title: str) -> bool:
        cells = {column_key(str(cell)) for row in starts[title].values() for cell in row.values()}
        return not cells.isdisjoint(map(column_key, dialect.expected))

    filled = [title for title in visible if starts[title]] or list(starts)[:1]
    named = [*filter(has_the_columns, filled)] or filled
    candidates = [*filter(is_table, named)] or named
    if len(candidates) != 1:
        raise UserError(f"{name} has the sheets {quoted(candidates)}. Choose one with {_KEY}.")
    return candidates[0]


def _rows(sheet: Any) -> Iterator[tuple[int, dict[int, Any]]]:
    sheet.reset_dimensions()  # Some programs record them wrongly.
    for number, row in enumerate(sheet.iter_rows(), start=1):
        values = ((place, _value(cell)) for place, cell in enumerate(row) if cell.value is not None)
        if cells := {place: value for place, value in values if not is_blank(value)}:
            yield number, cells


def _put_results(rows: Sheet, results: Sheet) -> None:
    """Replace formulas by their results. If none has one, most are plain texts that begin with `=`."""
    formulas = [(n, c) for n, cells in rows.items() for c, cell in cells.items() if str(cell).startswith("=")]
    found = {(n, c): results.get(n, {}).get(c, "") for n, c in formulas}
    if any(not is_blank(result) and result != rows[n][c] for (n, c), result in found.items()):
        for (number, column), result in found.items():
            rows[number][column] = result
    else:
        for number, column in formulas:
            if _REFERS_TO_CELLS.match(rows[number][column]):
                rows[number][column] = Uncomputed(rows[number][column])


def _value(cell: Any) -> Any:
    """Return the value as the sheet shows it, where that matters."""
    from openpyxl.utils.escape import unescape

    value = cell.value
    if cell.data_type == "f" and not isinstance(value, str):
        return "="  # This is an array formula.
    if isinstance(value, str):
        return unescape(value)
    if type(value) is int and len(cell.number_format) > 1 and not cell.number_format.strip("0"):
        return str(value).zfill(len(cell.number_format))
    return value.date() if isinstance(value, datetime) and value.time() == time() else value


@contextmanager
def _workbook(contents: bytes, name: str, results: bool) -> Iterator[Any]:
    """Open the workbook with its formulas, or with their `results`."""
    import openpyxl

    with _reading(name):
        book = openpyxl.load_workbook(BytesIO(contents), read_only=True, data_only=results, keep_links=False)
        with closing(book):
            yield book


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except UserError:
        raise
    except Exception as error:  # The readers of zip and of XML each have errors of their own.
        raise UserError(
            f"{name} is no whole xlsx workbook ({first_line(error)}). Unpack it, or save it as xlsx or CSV."
        ) from error
