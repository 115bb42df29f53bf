"""A record's values by the names that a task has for them, however the source spells those."""

import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from math import isfinite
from typing import Any, Literal

from pet.config.task import TaskConfig, column_names
from pet.data.sources.formats.text import TOO_LONG
from pet.data.sources.tables import MOST_CHARACTERS, Table, Uncomputed
from pet.data.spelling import (
    Mark,
    column_key,
    decimal_mark,
    is_blank,
    is_chat,
    is_formula_error,
    quoted,
    readings,
)

# These are spellings of the same columns in the hub's copies, the original downloads and common exports.
SINGLE_SPELLINGS = [("text",), ("sentence",)]
PAIR_SPELLINGS = [
    ("text", "text_pair"),
    ("text_a", "text_b"),
    ("sentence1", "sentence2"),
    ("premise", "hypothesis"),
    ("question1", "question2"),
    ("question", "sentence"),
    ("question", "passage"),
    ("sentence", "aspect"),
    ("#1 String", "#2 String"),
]
_LABEL_SPELLINGS = [
    "label",
    "gold_label",
    "Quality",
    "is_duplicate",
    "score",
    "polarity",
    "answer",
    "answerKey",
    "category",
]


class MissingColumn(ValueError):
    """A column is missing. Unlike an empty cell, that is likely to be true of every row."""


class Ambiguous(ValueError):
    """Only the user can say how the value is meant. Skipping such rows would bias the data."""


class Columns:
    """This holds what the records of one table share. With `new`, they are rows to predict for."""

    def __init__(self, table: Table, task: TaskConfig, new: bool = False) -> None:
        self.task = task
        self.new = new
        self.remarks: list[str] = []  # These concern the record that is being read.
        self._table = table
        self._marks: dict[str, Mark | Literal[""] | None] = {}

        first, second = column_names(task.text), column_names(task.text_pair)
        spellings: Sequence[tuple[str, ...]] = PAIR_SPELLINGS if second else SINGLE_SPELLINGS
        # In a benchmark's files, known spellings stand in for each other. In a user's, that is a guess.
        is_benchmark = task.train is None or task.source.is_published
        others = spellings if is_benchmark and (*first, *second) in spellings else spellings[:new]
        self.texts = [(first, second), *((names[:1], names[1:]) for names in others)]
        labels = column_names(task.label)
        known = is_benchmark and len(labels) == 1 and labels[0] in _LABEL_SPELLINGS
        self.labels = [*labels[:1], *(_LABEL_SPELLINGS if known else _LABEL_SPELLINGS[:new])]

    def decimal_mark(self, column: str) -> Mark | Literal[""] | None:
        """Return the decimal mark that the column's numbers show, or else the task's.

        If neither tells, return "" where a point can be taken as decimal, and None where it can't.
        """
        if column not in self._marks:
            shown = decimal_mark(self._values(column)) or self.task.decimal
            # Beside whole numbers, the point in 9.126 may well group thousands.
            whole = (isinstance(value, str) and value.strip().isdecimal() for value in self._values(column))
            self._marks[column] = shown or (None if self.task.train and any(whole) else "")
        return self._marks[column]

    def _values(self, column: str) -> Iterator[Any]:
        records = () if self._table.once else self._table.records()
        return (flat(record.values).get(column) for record in records)


class Cells:
    """This reads the values of one record. Each method raises ValueError with the cause and a hint."""

    def __init__(self, values: Mapping[str, Any], columns: Columns) -> None:
        self._values = flat(values)
        self._columns = columns
        self._own = columns.task.train is not None

    def find(self, name: str) -> str | None:
        return name if name in self._values else find_column(name, tuple(self._values))

    def value(self, name: str, key: str) -> Any:
        """Return the value in a column. Messages mention `key`, the config key that names the column."""
        if (column := self.find(name)) is None:
            raise self._missing([name], key)
        if isinstance(value := self._values[column], Uncomputed):
            raise ValueError(
                f"'{column}' has a formula that was saved without its result. Open the workbook in a "
                f"spreadsheet and save it again, or change {key}."
            )
        return value

    def texts(self, verbatim: bool = False) -> tuple[str, str | None]:
        """Return the text, and the second one if the task has pairs."""
        for first, second in self._columns.texts:
            if all(map(self.find, (*first, *second))):
                if not second and self._columns.new and not self._own and self._values.get("text_pair"):
                    name = self._columns.task.name
                    raise ValueError(f"task={name} takes one text, and this row has two. Remove text_pair.")
                return self._joined(first, verbatim), self._joined(second, verbatim) if second else None
        first, second = self._columns.texts[0]
        raise self._missing([*first, *second], "task.text and task.text_pair" if second else "task.text")

    def first_text(self) -> Any:
        """Return the value of the text column as the source has it, or None if there is no such column."""
        columns = (self.find(first[0]) for first, _ in self._columns.texts if first)
        return self._values.get(next(filter(None, columns), ""))

    def chat(self) -> list[Any] | None:
        """Return the value of the text column, if it is a list of messages."""
        return value if is_chat(value := self.first_text()) else None

    @property
    def is_new(self) -> bool:
        """Return whether this is a row to predict for."""
        return self._columns.new

    def text(self, value: Any, column: str, verbatim: bool = False) -> str:
        """Return the value as text. A user's texts are normalized, and a benchmark's stay as they are."""
        if self._own and not isinstance(value, str | list | dict | bytes):
            value = "" if is_blank(value) else str(value).removesuffix(".0")
        if not isinstance(value, str):
            raise ValueError(f"'{column}' must be text, not {value!r:.40}. Fix or remove the line.")
        if len(value) > MOST_CHARACTERS:
            raise ValueError(TOO_LONG)
        try:
            value.encode()
        except UnicodeEncodeError:
            raise ValueError(f"'{column}' holds half of a Unicode surrogate pair. Fix the line.") from None
        if verbatim or not self._own:
            return value
        value = value.replace("\r\n", "\n").replace("\r", "\n").replace("\xa0", " ")
        return unicodedata.normalize("NFC", value.strip())

    @property
    def label_column(self) -> str:
        if (column := next(filter(None, map(self.find, self._columns.labels)), None)) is None:
            raise self._missing(self._columns.labels[:1], "task.label")
        return column

    def label(self) -> Any:
        """Return the label as the source has it, or None if there is none."""
        value = self.value(self.label_column, "task.label")
        # The hub writes -1 for a label that it keeps secret. In data from elsewhere, -1 may be a real label.
        is_hidden = not self._own and self._columns.task.source.hub and value in (-1, "-1", "-1.0")
        return None if is_hidden or is_blank(value) or is_formula_error(value) else value

    def number(self, name: str, key: str) -> float:
        value = self.value(name, key)
        found = readings(value)
        if len({*found.values()}) > 1:
            mark = self._columns.decimal_mark(self.find(name) or name)
            if mark is None or (not mark and "," in value):
                raise Ambiguous(
                    f"{value!r:.40} may be {found['comma']:g} or {found['point']:g}. "
                    "Set task.decimal=comma for the first, or task.decimal=point for the second."
                )
            found = {"point": found[mark or "point"]}
        if not found or not isfinite(number := next(iter(found.values()))):
            raise ValueError(f"{value!r:.60} in '{name}' is not a finite number. Write it like 3.5.")
        return number

    def remark(self, remark: str) -> None:
        """Report something that was repaired. A remark on many rows is shown once, with their count."""
        self._columns.remarks.append(remark)

    def _joined(self, names: Sequence[str], verbatim: bool) -> str:
        texts = [self.text(self.value(name, "task.text"), name, verbatim) for name in names]
        texts = ["" if self._own and is_formula_error(text) else text for text in texts]
        if self._own and all(map(is_blank, texts)):
            raise ValueError(f"there is no text in {quoted(names)}. Give the row one, or remove it.")
        return "\n".join(filter(None, texts))

    def _missing(self, wanted: Sequence[str], keys: str) -> MissingColumn:
        hint = (
            "Rename or add them, or name them with --text."
            if self._columns.new
            else f"Fix the line, or set {keys}."
        )
        names = " and ".join(map(repr, wanted))
        return MissingColumn(f"expected {names} as columns, found {quoted(self._values) or 'none'}. {hint}")


def flat(values: Mapping[str, Any]) -> Mapping[str, Any]:
    """Turn the keys of nested objects into columns of their own, such as `target.span1_index`."""
    return dict(_flattened(values, "")) if any(type(value) is dict for value in values.values()) else values


def _flattened(values: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if type(value) is dict and prefix.count(".") < 8:
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


@lru_cache(1024)
def find_column(name: str, columns: tuple[str, ...]) -> str | None:
    """Return the one column that the name can mean. `[Notes]` on a command line arrives as `Notes`."""
    if name in columns:
        return name
    key = column_key(name)
    for matches in (
        [column for column in columns if column_key(str(column)) in (key, f"[{key}]")],
        [column for column in columns if column_key(str(column)).endswith(f".{key}")],
    ):
        if len(matches) == 1:
            return matches[0]
    return None
