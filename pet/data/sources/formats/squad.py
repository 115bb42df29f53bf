"""SQuAD's JSON, in which articles hold paragraphs, and paragraphs hold questions."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from pet.data.sources.formats.text import TextFile
from pet.data.sources.tables import Record

_NESTINGS = ("paragraphs", "qas")


def flattened(records: Iterable[Record], file: TextFile) -> Iterator[Record]:
    """Yield a record for each question of those that nest any, and the other records as they are."""
    places = _places(file)
    for record in records:
        if _nesting(record.values):
            for question in _questions(record.values):
                yield Record(next(places, record.where) if "question" in question else record.where, question)
        else:
            yield record


def _nesting(values: Mapping[str, Any]) -> str | None:
    for key in _NESTINGS:
        if isinstance(parts := values.get(key), list) and all(isinstance(part, dict) for part in parts):
            is_squad = "context" in values if key == "qas" else parts and all(map(_nesting, parts))
            return key if is_squad else None
    return None


def _questions(values: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    key = _nesting(values)
    shared = {name: value for name, value in values.items() if name != key}
    for part in values[key] if key else ():
        for question in _questions(part) if key == "paragraphs" else [part]:
            yield shared | question


def _places(file: TextFile) -> Iterator[str]:
    """Say where each question is. The whole file is often one line, so the questions are counted too."""
    text, line, counted = file.read(), 1, 0
    for number, key in enumerate(re.finditer(r'"question"\s*:', text), start=1):
        line, counted = line + text.count("\n", counted, key.start()), key.start()
        yield f"{file.name}, line {line}, question {number:,}"
