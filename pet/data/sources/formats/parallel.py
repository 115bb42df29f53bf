"""Two text files whose lines belong together, as in a corpus for translation."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from pet.data.sources.formats.text import TextFile
from pet.data.sources.tables import Record, Table
from pet.errors import UserError


def table(paths: Sequence[Path], columns: Sequence[str], encoding: str | None) -> Table:
    first, second = files = [TextFile.open(path, str(path), encoding, is_second=True) for path in paths]
    if len({*(counts := [file.last_line() for file in files])}) > 1:
        raise UserError(
            f"{first.name} has {counts[0]:,} lines and {second.name} has {counts[1]:,}. "
            "Give each line of one its partner, on the same line of the other."
        )
    name = f"{first.name} and {paths[1].name}"
    return Table(name, partial(_records, name, files, columns), notes=[*first.notes, *second.notes])


def languages(names: Sequence[str]) -> list[str] | None:
    """Return the language codes that two files end in, as train.en and train.de.gz do."""
    endings = [Path(name.removesuffix(".gz")).suffix[1:] for name in names]
    return endings if len({*endings}) == 2 and all(re.fullmatch("[a-z]{2}", end) for end in endings) else None


def _records(name: str, files: Sequence[TextFile], columns: Sequence[str]) -> Iterator[Record]:
    for number, lines in enumerate(zip(*(file.lines() for file in files), strict=False), start=1):
        if any(texts := [line.strip() for line in lines]):
            yield Record(f"{name}, line {number}", dict(zip(columns, texts, strict=True)))
