"""ATOMIC's facts: `head @@ relation`, a tab and tails joined by `|`; or a head, a relation and a tail."""

import csv
from collections.abc import Iterator, Sequence
from functools import partial

from pet.data.sources.formats.dialect import Dialect
from pet.data.sources.formats.text import TextFile
from pet.data.sources.tables import Record, Table

COLUMNS = ("head", "relation", "tail")
_BETWEEN = " @@ "
_FAULT = f"expected `head{_BETWEEN}relation`, a tab and the tails; or a head, a relation and a tail. Mend it."


def fits(opening: Sequence[str], dialect: Dialect) -> bool:
    cells = opening[0].strip().split("\t") if opening and "relation" in dialect.expected else []
    has_header = [cell.lower() for cell in cells] == [*COLUMNS]
    return (len(cells) == 2 and _BETWEEN in cells[0]) or (len(cells) == 3 and not has_header)


def table(file: TextFile) -> Table:
    gaps = sum(_is_gap(record) for record in _records(file))
    notes = [f"{file.name} has {gaps:,} tails that are `none` or empty, which make no facts."] * bool(gaps)
    return Table(file.name, partial(_facts, file), notes=[*file.notes, *notes])


def _facts(file: TextFile) -> Iterator[Record]:
    return (record for record in _records(file) if not _is_gap(record))


def _is_gap(record: Record) -> bool:
    return not record.fault and record.values["tail"].lower() in ("", "none")


def _records(file: TextFile) -> Iterator[Record]:
    for number, line in enumerate(file.lines(), start=1):
        where, cells = f"{file.name}, line {number}", [*map(_unquoted, line.rstrip("\r\n").split("\t"))]
        if len(cells) == 2 and _BETWEEN in cells[0]:
            facts = [(*cells[0].rsplit(_BETWEEN, 1), tail) for tail in cells[1].split("|")]
        elif len(cells) == 3:
            facts = [tuple(cells)]
        else:
            yield from [Record(where, {}, _FAULT)] * bool(line.strip())
            continue
        yield from (Record(where, dict(zip(COLUMNS, map(str.strip, fact), strict=True))) for fact in facts)


def _unquoted(cell: str) -> str:
    """Only the cells that hold a quote are in quotes."""
    is_quoted = len(cell) > 2 and cell[0] == cell[-1] == '"' and '"' not in cell[1:-1].replace('""', "")
    return next(csv.reader([cell], delimiter="\t"))[0] if is_quoted else cell
