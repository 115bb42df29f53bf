"""Aspect sentiment in three lines: a sentence with `$T$` in the aspect's place, the aspect, its polarity."""

from collections.abc import Iterator, Sequence
from itertools import islice

from pet.data.sources.formats.text import TextFile
from pet.data.sources.tables import Record
from pet.errors import UserError

PLACEHOLDER = "$T$"


def fits(opening: Sequence[str]) -> bool:
    is_short = all("\t" not in line.strip() for line in opening[1:])
    return is_short and [PLACEHOLDER in line for line in opening] == [True, False, False]


def records(file: TextFile) -> Iterator[Record]:
    lines = ((number, line.strip()) for number, line in enumerate(file.lines(), start=1) if line.strip())
    while three := list(islice(lines, 3)):
        where, texts = f"{file.name}, line {three[0][0]}", [text for _, text in three]
        if not fits(texts):
            # Every later row would be out of step, so this one can't be skipped.
            raise UserError(
                f"{where}: expected three lines from here: a sentence with {PLACEHOLDER}, its aspect, and "
                "the polarity. Add what is missing."
            )
        sentence, aspect, polarity = texts
        sentence = sentence.replace(PLACEHOLDER, aspect)
        yield Record(where, {"sentence": sentence, "aspect": aspect, "polarity": polarity})
