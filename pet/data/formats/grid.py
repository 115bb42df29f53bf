"""Rows of cells, as CSV files and sheets have them: finding the header, and making records of the rest."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any

from pet.data.formats.dialect import Dialect
from pet.data.source import Record
from pet.data.spelling import column_key, is_blank, quoted, spelled
from pet.errors import UserError

SAMPLE_ROWS = 200
# Further down, what looks like the header is more likely a row.
_LATEST_HEADER = 20
COMMON_NAMES = {"id", "text", "sentence", "label", "labels", "category", "class", "score", "sentiment"}

Line = tuple[str, Sequence[Any]]
"""Where a row stands, and its cells."""


def records(
    lines: Iterable[Line], dialect: Dialect, too_many: str = "Mend or remove the line.", exact: bool = False
) -> Iterator[Record]:
    """`too_many` is the cure for a row with more cells than the header. With `exact`, fewer are wrong too."""
    rest = (line for line in lines if not all(map(is_blank, line[1])))
    if not (sample := list(islice(rest, SAMPLE_ROWS))):
        return
    rows = [cells for _, cells in sample]
    if dialect.header and not any({*map(_key, dialect.header)} & {*map(_key, row)} for row in rows[:1]):
        place, header = -1, list(dialect.header)
    else:
        place = header_place(rows, dialect.expected)
        header = _names(*sample[place], rows[place + 1 :])
    repeated = [str(cell).strip() for cell in rows[place]] if place >= 0 else None
    # A column without a name counts only if it holds anything.
    columns = {
        number: name or f"column {number + 1}"
        for number, name in enumerate(header)
        if name or any(not is_blank(cell) for row in rows[place + 1 :] for cell in row[number : number + 1])
    }
    for where, cells in chain(sample[place + 1 :], rest):
        values = {name: cells[n] if n < len(cells) else "" for n, name in columns.items()}
        if (exact and len(cells) < len(header)) or not all(map(is_blank, cells[len(header) :])):
            names = ", ".join(columns.values())
            fault = f"expected {len(header)} fields ({names:.200}), found {len(cells)}. {too_many}"
            yield Record(where, values, fault)
        # Files that were joined end to end have the header again.
        elif len(header) == 1 or [str(cell).strip() for cell in cells] != repeated:
            yield Record(where, values)


def header_place(rows: Sequence[Sequence[Any]], expected: Sequence[str]) -> int:
    """The first row with a name for every column in use. Those above it are a title."""
    first, known = rows[:_LATEST_HEADER], {*map(column_key, expected)}
    keys = [{*map(_key, row)} for row in first]
    sizes = [len(_filled(row)) for row in first]
    full = [place for place, row in enumerate(first) if _fills(row, rows[place:])][:4]
    candidates = chain(
        (place for names in (known, COMMON_NAMES) for place, own in enumerate(keys) if len(names & own) > 1),
        # One known name may be a cell of any row, so here no row above may be as full.
        (
            place
            for place, own in enumerate(keys)
            if known & own and max([0, *sizes[:place]]) < max(2, sizes[place])
        ),
        (
            place
            for place in full
            if not _is_title(first[place]) and (place == full[0] or _is_names(rows[place:]))
        ),
        full,
    )
    return next(candidates, 0)


def _is_title(row: Sequence[Any]) -> bool:
    """Such as `Author: | Anna`, or `Exported | 3 May 2024`, which may be as wide as a narrow table."""
    return any(re.search(r":\s*$|^#.| (19|20)\d\d\b|^(19|20)\d\d-", str(cell)[:200]) for cell in row)


def _is_names(rows: Sequence[Sequence[Any]]) -> bool:
    """Whether the first row has short words that don't come again below."""
    cells = [(column, _key(rows[0][column])) for column in _filled(rows[0])]
    below = {(column, _key(cell)) for row in rows[1:] for column, cell in enumerate(row)}
    return all(
        re.fullmatch(r"[^\W\d][^_]*(_[^_]+){0,2}", key) and (column, key) not in below
        for column, key in cells
    )


def _fills(row: Sequence[Any], rows: Sequence[Sequence[Any]]) -> bool:
    uses = Counter(column for other in rows for column in _filled(other))
    used = {column for column, count in uses.items() if count > len(rows) / 2}
    # pandas leaves its first column, the index, without a name.
    return used - {0} <= _filled(row) and len(_filled(row)) >= min(2, len(used - {0}) + (0 in _filled(row)))


def _filled(row: Sequence[Any]) -> set[int]:
    return {column for column, cell in enumerate(row) if not is_blank(cell)}


def _names(where: str, cells: Sequence[Any], body: Sequence[Sequence[Any]]) -> list[str]:
    """A column that repeats a name and is empty counts as one without a name."""
    names: list[str] = []
    for column, cell in enumerate(cells):
        name = "" if is_blank(cell) else spelled(cell)
        if name and name in names and any(column in _filled(row) for row in body):
            raise UserError(f"{where}: the header has two columns named {quoted([name])}. Rename one.")
        names.append("" if name in names else name)
    return names


def _key(cell: Any) -> str:
    return "" if is_blank(cell) else column_key(str(cell)[:200])
