"""A task's kind and its classes, from the labels in a user's table."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from string import ascii_uppercase
from typing import Any

from pet.config.schema import TaskConfig, column_names
from pet.data.cells import Cells, Columns
from pet.data.profile import is_id_name
from pet.data.source import MOST_CLASSES, Table
from pet.data.spelling import as_list, column_key, label_key, quoted, readings, spelled
from pet.errors import UserError
from pet.tasks.inferred_columns import SCORE_NAMES, is_aspect_column
from pet.tasks.multilabel import labels_in
from pet.tasks.multiple_choice import choices_in

_SEPARATORS = [";", "|", ","]
# So many different whole numbers are taken for classes, as stars and grades are.
_MOST_GRADES = 20
# Among classes that are numbers, these stand for a missing one.
_NO_NUMBER = {"nan", "na", "n/a", "null", "none", "inf", "-", "?"}
_CLASS_NAMES = ["label", "class", "category", "intent", "topic"]

Counts = Mapping[Any, int]
"""Of each label as `spelled` gives it. A list of labels is a tuple."""


def with_labels(task: TaskConfig, table: Table) -> TaskConfig:
    """For a task whose columns are known."""
    columns = column_names(task.label)
    if len(columns) > 1:
        return replace(
            task, kind="multilabel" if task.kind == "auto" else task.kind, labels=task.labels or [*columns]
        )
    if task.choices and task.kind in ("auto", "multiple_choice"):
        return _with_places(replace(task, kind="multiple_choice"), table)
    counts = Counter(_labels(task, table))
    where = f"The column '{columns[0]}' of {table.name}"
    if not counts:  # Reading the rows will say what is wrong with the first.
        return replace(
            task,
            kind="classification" if task.kind == "auto" else task.kind,
            labels=task.labels or ["0", "1"],
        )
    declared = table.classes.get(columns[0])
    if task.kind == "auto":
        task = replace(task, kind=_kind(task, counts, where, bool(declared or task.labels)))
    if task.kind == "regression":
        _check_quantity(counts, columns[0], where, asked=True)
        return task
    if task.kind == "multilabel":
        task = replace(task, separator=task.separator or _separator(counts) or _any_separator(counts))
        whole, counts = counts, Counter()
        for value, count in whole.items():
            counts.update(dict.fromkeys(map(spelled, labels_in(value, task.separator)), count))
    if all(readings(value) or label_key(value) in _NO_NUMBER for value in counts):
        counts = Counter({value: count for value, count in counts.items() if readings(value)})
    if task.labels:
        return _with_numbers(task, counts)
    meant = {label_key(spelling): name for spelling, name in task.spellings.items()}
    named: Counter[str] = Counter()
    for value, count in counts.items():
        named[meant.get(label_key(value), value)] += count
    return replace(task, labels=list(declared) if declared else _classes(named, where, task.kind))


def _rows(task: TaskConfig, table: Table) -> Iterator[tuple[Cells, Any]]:
    """Those with a text and a label. The others are refused or skipped later, and name no class."""
    columns = Columns(table, task)
    for record in table.records():
        with suppress(ValueError):
            cells = Cells(record.values, columns)
            cells.texts()
            if (value := cells.label()) is not None:
                yield cells, value


def _labels(task: TaskConfig, table: Table) -> Iterator[Any]:
    for _, value in _rows(task, table):
        items = as_list(value) if task.kind == "multilabel" or task.kind == "auto" else None
        yield spelled(value) if items is None else tuple(map(spelled, filter(None, map(str, items))))


def _kind(task: TaskConfig, counts: Counts, where: str, has_classes: bool) -> str:
    [column], rows = column_names(task.label), sum(counts.values())
    numbers = {value: found for value in counts if isinstance(value, str) and (found := readings(value))}
    if not has_classes and sum(counts[value] for value in numbers) >= 0.9 * rows:
        if any(not number.is_integer() for found in numbers.values() for number in found.values()):
            return "regression"
        _check_quantity(counts, column, where, asked=False)
        if len(counts) > _MOST_GRADES and column_key(column) not in _CLASS_NAMES:
            if column_key(column) in SCORE_NAMES or len(counts) > rows / 2:
                return "regression"
            raise UserError(
                f"{where} has {len(counts):,} different whole numbers, which may be classes or quantities. "
                "Set task.kind=classification or task.kind=regression."
            )
    elif task.separator or any(isinstance(value, tuple) for value in counts) or _separator(counts):
        return "multilabel"
    elif (separator := _any_separator(counts)) and _shared_parts(counts, separator) and not has_classes:
        example = next(value for value in counts if separator in value)
        raise UserError(
            f"{where} has values such as {example!r:.60}, which may be one class or several. "
            "Set task.kind=classification or task.kind=multilabel."
        )
    if task.spans:
        return "spans"
    return "aspect" if any(map(is_aspect_column, column_names(task.text_pair))) else "classification"


def _separator(counts: Counts) -> str | None:
    """One that joins labels which also stand alone."""
    alone = {label_key(value) for value in counts}
    for separator in _SEPARATORS:
        joined = [value.split(separator) for value in counts if isinstance(value, str) and separator in value]
        parts = {label_key(part) for value in joined for part in value}
        if parts and len(parts & alone) > len(parts) / 2:
            return separator
    return None


def _any_separator(counts: Counts) -> str | None:
    texts = [value for value in counts if isinstance(value, str)]
    return next((separator for separator in _SEPARATORS if any(separator in text for text in texts)), None)


def _shared_parts(counts: Counts, separator: str) -> bool:
    uses = Counter(
        part for value in {*map(label_key, counts)} for part in {*map(str.strip, value.split(separator))}
    )
    return max(uses.values()) > 1 and len(uses) <= sum(counts.values()) / 2


def _check_quantity(counts: Counts, column: str, where: str, asked: bool) -> None:
    """Whole numbers that never repeat are identifiers, unless the user says otherwise and they could be."""
    if len(counts) < 10 or max(counts.values()) > 1 or not all(str(value).isdecimal() for value in counts):
        return
    numbers = [*map(int, counts)]
    is_surely = is_id_name(column) or max(numbers) - min(numbers) == len(numbers) - 1
    if is_surely or not (asked or column_key(column) in SCORE_NAMES):
        other = "" if is_surely else ", or task.kind=regression if it is a quantity"
        raise UserError(
            f"{where} looks like an ID: each of its {len(counts):,} rows has another whole number. "
            f"Set task.label to the column with the label{other}."
        )


def _classes(counts: Counts, where: str, kind: str) -> list[str]:
    """Each under its commonest spelling, in the order of their numbers or else of the alphabet."""
    spellings = defaultdict(list)
    for value, count in counts.items():
        spellings[label_key(value)].append((-count, value.swapcase(), value))
    rows, found = sum(counts.values()), len(spellings)
    if found > max(5, rows / 2) and kind != "multilabel":
        raise UserError(
            f"{where} looks like an ID or free text: it has {found:,} different values in {rows:,} rows, "
            f"such as {quoted(list(counts)[:2])}. Set task.label to the column with the label, or "
            "task.kind=regression for numbers. If these are the classes, list them in task.labels."
        )
    if found > MOST_CLASSES:
        raise UserError(
            f"{where} has {found:,} classes, and pet takes {MOST_CLASSES:,}. Merge the rare ones."
        )
    if found < 2:
        raise UserError(
            f"{where} has no class but {quoted(counts) or 'none'}. Add rows of another, or set task.label."
        )
    names = [min(options)[-1] for _, options in sorted(spellings.items())]
    return (
        sorted(names, key=lambda name: min(readings(name).values())) if all(map(readings, names)) else names
    )


def _with_numbers(task: TaskConfig, counts: Counts) -> TaskConfig:
    """Where the user names the classes and the table numbers them from 0."""
    assert task.labels
    places = {str(number): name for number, name in enumerate(task.labels)}
    is_numbered = {*map(label_key, counts)} <= {*places} and not any(map(readings, task.labels))
    return replace(task, spellings=places) if is_numbered and not task.spellings else task


def _with_places(task: TaskConfig, table: Table) -> TaskConfig:
    """The names of the choices, and whether the answers count them from 0, from 1 or from A."""
    answers, most, rows, by_text = set(), 2, 0, 0
    for cells, value in _rows(task, table):
        with suppress(ValueError):
            choices = [*map(label_key, choices_in(cells, task))]
            answers.add(label_key(value))
            most, rows, by_text = max(most, len(choices)), rows + 1, by_text + (label_key(value) in choices)
    columns = column_names(task.choices)
    letters = [*ascii_uppercase, *(f"#{number + 1}" for number in range(26, most))]
    names = task.labels or [*(columns if len(columns) > 1 else letters[:most])]
    if task.spellings or by_text > 0.9 * rows:
        return replace(task, labels=names)
    schemes: list[Sequence[Any]] = [names, letters, range(len(names)), range(1, len(names) + 1)]
    spellings = [dict(zip(map(label_key, scheme), names, strict=False)) for scheme in schemes]
    fits = [len(answers & {*scheme}) for scheme in spellings]
    if fits[2] == fits[3] == max(fits) > fits[0]:
        raise UserError(
            f"The answers in {table.name} may count the choices from 0 or from 1. Say which, as in "
            f"task.spellings.1={names[0]} task.spellings.2={names[1]} and so on."
        )
    return replace(task, labels=names, spellings=spellings[fits.index(max(fits))])
