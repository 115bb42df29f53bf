"""JSON Lines, and JSON documents in the shapes that programs write tables in."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from pet.data.sources.formats import squad
from pet.data.sources.formats.text import TextFile
from pet.data.sources.tables import Record
from pet.data.spelling import column_key, is_chat, quoted
from pet.errors import UserError

_DECODER = json.JSONDecoder(strict=False)
_BETWEEN = re.compile(r"[\s,]*")
_NO_OBJECT = 'each row must be one JSON object, such as {"text": "..."}.'


def records(file: TextFile) -> Iterator[Record]:
    first, *more = [line.strip() for line in file.opening()] or [""]
    # A document's first line leaves a bracket open, or is the only one.
    is_open = (first.startswith("[") and not (more and first.endswith("]"))) or first.endswith(
        ("{", "[", ",")
    )
    one_line = not more and not file.path.name.lower().removesuffix(".gz").endswith("l")
    found = (
        _document(file.read(), file.name) if is_open or one_line else line_records(file.lines(), file.name)
    )
    return squad.flattened(found, file)


def is_row(line: bytes, expected: Iterable[str]) -> bool:
    """Return whether the line is by itself an object with a text, or a chat, in one of these columns."""
    try:
        texts = [key for key, value in json.loads(line).items() if isinstance(value, str) or is_chat(value)]
    except (ValueError, AttributeError, RecursionError):
        return False
    return not {*map(column_key, texts)}.isdisjoint(map(column_key, expected))


def line_records(lines: Iterable[str], name: str) -> Iterator[Record]:
    for number, line in enumerate(lines, start=1):
        if line.strip():
            where = f"{name}, line {number}"
            try:
                yield _record(where, _DECODER.decode(line))
            except (ValueError, RecursionError) as error:
                yield Record(where, {}, f"{_invalid(error)} Each line must be one JSON object.")


def _document(text: str, name: str) -> Iterator[Record]:
    """Decode one value at a time, so that each has its line. They may be in a list, or concatenated."""
    place = len(text) - len(text.lstrip())
    in_list = text.startswith("[", place)
    end = len(text.rstrip()) - in_list
    if in_list and text[end] != "]":
        raise UserError(f"{name}: not valid JSON (its list has no end). The file may have been cut short.")
    place, line, counted = place + in_list, 1, 0
    while (place := _BETWEEN.match(text, place).end()) < end:  # type: ignore[union-attr]
        line, counted = line + text.count("\n", counted, place), place
        try:
            value, place = _DECODER.raw_decode(text, place)
        except (ValueError, RecursionError) as error:
            at = getattr(error, "lineno", line)
            raise UserError(f"{name}, line {at}: {_invalid(error)} Fix it.") from None
        if not in_list and place >= end and not text[:counted].strip() and (rows := _unwrapped(value, name)):
            yield from (_record(f"{name}, row {number}", row) for number, row in enumerate(rows, start=1))
        else:
            column = counted - text.rfind("\n", max(0, counted - 200), counted)
            alone = not text[max(0, counted - column + 1) : counted].strip(" \t[")
            yield _record(f"{name}, line {line}" + ("" if alone else f", character {counted + 1:,}"), value)


def _unwrapped(document: Any, name: str) -> list[Any] | None:
    """Return the rows of an object that is a whole table, in a pandas layout or with the rows under a key."""
    if not isinstance(document, dict) or not document:
        return None
    parts = list(document.values())
    names, data = document.get("columns"), document.get("data")
    if isinstance(names, list) and isinstance(data, list) and all(isinstance(row, list) for row in data):
        return [dict(zip(map(str, names), row, strict=False)) for row in data]
    lists = [part for part in parts if isinstance(part, list) and part and isinstance(part[0], dict)]
    if len(lists) == 1:
        return lists[0]
    if lists:
        raise UserError(f"{name} holds several lists of rows, among {quoted(document)}. Save each as a file.")
    if all(isinstance(part, list) and len(part) == len(parts[0]) for part in parts):
        return [dict(zip(document, row, strict=True)) for row in zip(*parts, strict=True)]
    if all(isinstance(part, dict) for part in parts):
        if all(key.isdigit() for key in document) or not all(key.isdigit() for key in parts[0]):
            return parts
        return [{column: part.get(key) for column, part in document.items()} for key in parts[0]]
    return None


def _record(where: str, value: Any) -> Record:
    match value:
        case [str(text), {"entities": entities}]:  # spaCy's training data has such pairs.
            return Record(where, {"text": text, "entities": entities})
    return Record(where, value) if isinstance(value, dict) else Record(where, {}, _NO_OBJECT)


def _invalid(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"not valid JSON ({error.msg.removesuffix(' at')} at column {error.colno})."
    return "not valid JSON (it is nested too deeply, or has too long a number)."
