"""Rows of cells, as CSV files and sheets have them: finding the header, and making records of the rest."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice, pairwise
from typing import Any

from pet.data.sources.formats.dialect import Dialect
from pet.data.sources.formats.footer import Footer
from pet.data.sources.tables import Record, Table
from pet.data.spelling import column_key, is_blank, quoted, spelled
from pet.errors import UserError
from pet.formatting.wording import counted

SAMPLE_ROWS = 200
# Further down, what looks like the header is more likely a row.
_LATEST_HEADER = 20
COMMON_NAMES = {"id", "text", "sentence", "label", "labels", "category", "class", "score", "sentiment"}
_USUAL_NAMES = {form(name) for name in (*COMMON_NAMES, "message", "review") for form in (str, str.title)}

Line = tuple[str, Sequence[Any]]
"""A line holds the location of a row, and its cells."""
_END: Line = ("", ())
FIX_THE_LINE = "Fix or remove the line."


def table(
    name: str,
    lines: Callable[[], Iterable[Line]],
    dialect: Dialect,
    notes: list[str],
    hint: str = FIX_THE_LINE,
) -> Table:
    """Make a table of the lines. `hint` is shown for a row with more cells than the header."""
    sample = list(islice(_not_blank(lines()), SAMPLE_ROWS))
    if (place := _header_of(sample, dialect)) > 0:
        skipped = f"Skipped {counted(place, 'line')} above the header, which is at {sample[place][0]}."
        notes = [*notes, skipped]
    return Table(name, lambda: records(lines(), dialect, hint), notes=notes, has_header=place >= 0)


def records(
    lines: Iterable[Line], dialect: Dialect, hint: str = FIX_THE_LINE, exact: bool = False
) -> Iterator[Record]:
    """Yield the records. With `exact`, a program wrote the file: no row may be short, and none is a total."""
    rest = _not_blank(lines)
    if not (sample := list(islice(rest, SAMPLE_ROWS))):
        return
    place, rows = _header_of(sample, dialect), [cells for _, cells in sample]
    header = _names(*sample[place], rows[place + 1 :]) if place >= 0 else list(dialect.header or ())
    # A column without a name counts only if it holds anything.
    columns = {
        number: name or f"column {number + 1}"
        for number, name in enumerate(header)
        if name or any(not is_blank(cell) for row in rows[place + 1 :] for cell in row[number : number + 1])
    }
    by_key, footer = {_key(name): name for name in header if name}, Footer()
    for (where, cells), following in pairwise(chain(sample[place + 1 :], rest, [_END])):
        values = {name: cells[n] if n < len(cells) else "" for n, name in columns.items()}
        if (exact and len(cells) < len(header)) or not all(map(is_blank, cells[len(header) :])):
            names = ", ".join(columns.values())
            fault = f"expected {len(header)} fields ({names:.200}), found {len(cells)}. {hint}"
            yield Record(where, values, fault)
        elif len(by_key) > 1 and (again := _header_again(cells, by_key)):
            columns = {n: name for n, name in columns.items() if name not in again.values()} | again
        elif not exact and len(cells) > 1 and all(cell in _USUAL_NAMES for cell in cells):
            fault = "this row looks like another header. Remove it, or give it the first one's names."
            yield Record(where, values, fault)
        elif not exact and footer.is_total(cells, cells is rows[place + 1], following is _END):
            yield Record(where, values, "this row looks like the total of the others. Remove it.")
        else:
            yield Record(where, values)


def _not_blank(lines: Iterable[Line]) -> Iterator[Line]:
    return (line for line in lines if not all(map(is_blank, line[1])))


def _header_again(cells: Sequence[Any], by_key: Mapping[str, str]) -> dict[int, str]:
    """Return the columns if the row repeats the header in any case or order, as concatenated files do."""
    filled = sorted((len(str(cell)), number) for number, cell in enumerate(cells) if not is_blank(cell))
    found = {}
    for _, number in filled:  # The shortest cell is the quickest to rule out.
        if (name := by_key.get(_key(cells[number]))) is None:
            return {}
        found[number] = name
    return found if {*found.values()} == {*by_key.values()} else {}


def _header_of(sample: Sequence[Line], dialect: Dialect) -> int:
    """Return the position of the header, or -1 if there is none. Only a title may stand above it."""
    rows = [cells for _, cells in sample]
    if not rows or (dialect.header and {*map(_key, dialect.header)}.isdisjoint(map(_key, rows[0]))):
        return -1
    place = header_place(rows, dialect.expected)
    below = {(column, _key(row[column])) for row in rows[place + 1 :] for column in _filled(row)}
    for where, cells in sample[:place]:
        filled = _filled(cells)
        if filled >= _filled(rows[place]) and any((n, _key(cells[n])) in below for n in filled):
            raise UserError(
                f"{where} looks like a row, but the header seems to come later, at {sample[place][0]}. "
                "Move the header to the top, or name the columns in task.source.header."
            )
    return place


def header_place(rows: Sequence[Sequence[Any]], expected: Sequence[str]) -> int:
    """Return the position of the first row that names every column in use. Rows above it are a title."""
    first, known = rows[:_LATEST_HEADER], {*map(column_key, expected)}
    keys = [{*map(_key, row)} for row in first]
    sizes = [len(_filled(row)) for row in first]
    full = [place for place, row in enumerate(first) if _fills(row, rows[place:])][:4]
    for names in (known, COMMON_NAMES):
        for place, own in enumerate(keys):
            if len(names & own) > 1:
                return place
    for place, own in enumerate(keys):
        # One known name may be a cell of any row, so here no row above may be as full.
        if known & own and max([0, *sizes[:place]]) < max(2, sizes[place]):
            return place
    for place in full:
        if not _is_title(first[place]) and (place == full[0] or _is_names(rows[place:])):
            return place
    return full[0] if full else 0


def _is_title(row: Sequence[Any]) -> bool:
    """Spot a title like `Author: | Anna` or `Exported | 3 May 2024`, which may be as wide as the table."""
    return any(re.search(r":\s*$|^#.| (19|20)\d\d\b|^(19|20)\d\d-", str(cell)[:200]) for cell in row)


def _is_names(rows: Sequence[Sequence[Any]]) -> bool:
    """Return whether the first row has short words that don't come again below."""
    cells = {(column, _key(rows[0][column])) for column in _filled(rows[0])}
    below = {(column, _key(cell)) for row in rows[1:] for column, cell in enumerate(row)}
    are_short = all(re.fullmatch(r"[^\W\d][^_]*(_[^_]+){0,2}", key) for _, key in cells)
    return are_short and cells.isdisjoint(below)


def _fills(row: Sequence[Any], rows: Sequence[Sequence[Any]]) -> bool:
    uses = Counter(column for other in rows for column in _filled(other))
    used = {column for column, count in uses.items() if count > len(rows) / 2}
    # pandas leaves its first column, the index, without a name.
    return used - {0} <= _filled(row) and len(_filled(row)) >= min(2, len(used - {0}) + (0 in _filled(row)))


def _filled(row: Sequence[Any]) -> set[int]:
    return {column for column, cell in enumerate(row) if not is_blank(cell)}


def _names(where: str, cells: Sequence[Any], body: Sequence[Sequence[Any]]) -> list[str]:
    """Return the column names. An empty column that repeats a name counts as unnamed."""
    names: list[str] = []
    for column, cell in enumerate(cells):
        name = "" if is_blank(cell) else spelled(cell)
        if name and name in names and any(column in _filled(row) for row in body):
            raise UserError(f"{where}: the header has two columns named {quoted([name])}. Rename one.")
        names.append("" if name in names else name)
    return names


def _key(cell: Any) -> str:
    return "" if is_blank(cell) else column_key(str(cell)[:200])
