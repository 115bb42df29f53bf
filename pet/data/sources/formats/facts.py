"""ATOMIC's facts: `head @@ relation`, a tab and tails joined by `|`; or a head, a relation and a tail."""

import csv
from collections.abc import Iterator, Sequence
from itertools import filterfalse

from pet.data.sources.formats.dialect import Dialect
from pet.data.sources.formats.text import TextFile
from pet.data.sources.tables import Record, Table

COLUMNS = ("head", "relation", "tail")
_BETWEEN = " @@ "
_FAULT = f"expected `head{_BETWEEN}relation`, a tab and the tails; or a head, a relation and a tail. Fix it."


def fits(opening: Sequence[str], dialect: Dialect) -> bool:
    cells = opening[0].strip().split("\t") if opening and "relation" in dialect.expected else []
    has_header = [cell.lower() for cell in cells] == [*COLUMNS]
    return (len(cells) == 2 and _BETWEEN in cells[0]) or (len(cells) == 3 and not has_header)


def table(file: TextFile) -> Table:
    notes = list(file.notes)
    if gaps := sum(map(_is_gap, _records(file))):
        notes.append(f"{file.name} has {gaps:,} tails that are `none` or empty, which make no facts.")
    return Table(file.name, lambda: filterfalse(_is_gap, _records(file)), notes=notes)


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
            if line.strip():
                yield Record(where, {}, _FAULT)
            continue
        yield from (Record(where, dict(zip(COLUMNS, map(str.strip, fact), strict=True))) for fact in facts)


def _unquoted(cell: str) -> str:
    """Remove CSV quoting, which these files use only for cells that contain a quote."""
    is_quoted = len(cell) > 2 and cell[0] == cell[-1] == '"' and '"' not in cell[1:-1].replace('""', "")
    return next(csv.reader([cell], delimiter="\t"))[0] if is_quoted else cell
