"""Rows: what records become, whichever source they came from and however it spells them."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

from pet.config.schema import TaskConfig
from pet.data.source import Record, Table
from pet.errors import UserError

# Spellings of the same columns in the hub's copies, the original downloads and common exports.
_SINGLE_SPELLINGS = [("text",), ("sentence",)]
_PAIR_SPELLINGS = [
    ("text", "text_pair"),
    ("text_a", "text_b"),
    ("sentence1", "sentence2"),
    ("premise", "hypothesis"),
    ("question1", "question2"),
    ("question", "sentence"),
    ("#1 String", "#2 String"),
]
_LABEL_SPELLINGS = [("label",), ("gold_label",), ("Quality",), ("is_duplicate",), ("score",)]

ReadLabel = Callable[[Any], Any]
"""Gives the label that a source's value stands for, or raises ValueError with the reason."""


class Row(NamedTuple):
    index: int  # type: ignore[assignment]  # From 0, within the uncapped split.
    text: str
    text_pair: str | None
    label: Any  # None where it is hidden.


def read_rows(table: Table, task: TaskConfig, read_label: ReadLabel | None) -> Iterator[Row]:
    """Every record of the table. Without `read_label`, labels are left unread."""
    wanted, spellings = _text_columns(task)
    index = None
    for index, (where, values) in enumerate(table.records()):
        try:
            columns = _columns(values, wanted, spellings)
            if columns is None:
                raise _missing_columns(wanted, values, "task.text and task.text_pair")
            text, *pair = (_text(values, column) for column in columns)
            label = _label(values, task, read_label) if read_label else None
        except ValueError as error:
            raise UserError(f"{where}: {error}") from None
        yield Row(index, text, pair[0] if pair else None, label)
    if index is None:
        raise UserError(f"{table.name} has no rows. Restore the file, or download it again.")


def new_row(index: int, record: Record, task: TaskConfig, read_label: ReadLabel) -> tuple[Row, str | None]:
    """A record to predict for, which needs no label; and what is wrong with any label that it has."""
    (where, values), (wanted, spellings) = record, _text_columns(task)
    columns = _columns(values, wanted, spellings) or _columns(values, spellings[0], [])
    if columns is None:
        options = ", or ".join(
            " and ".join(map(repr, names)) for names in dict.fromkeys([wanted, spellings[0]])
        )
        found = ", ".join(map(repr, values)) or "none"
        raise UserError(f"{where}: expected the columns {options}; found {found}. Rename or add them.")
    try:
        text, *pair = (_text(values, column) for column in columns)
    except ValueError as error:
        raise UserError(f"{where}: {error}") from None
    if not task.text_pair and values.get("text_pair"):
        raise UserError(f"{where}: task={task.name} takes one text, and this row has two. Remove text_pair.")
    row = Row(index, text, pair[0] if pair else None, None)
    column = _columns(values, (task.label,), _LABEL_SPELLINGS) or _columns(values, ("label",), [])
    if column is None or values[column[0]] in (None, "") or _is_hidden(values[column[0]], task):
        return row, None
    try:
        return row._replace(label=read_label(values[column[0]])), None
    except ValueError as error:
        return row, str(error)


def hides_labels(table: Table, task: TaskConfig) -> bool:
    """Whether no record has a label: there is no such column, or only the hub's -1."""
    if not any(islice(table.records(), 1)):
        return False
    for _, values in table.records():
        column = _columns(values, (task.label,), _LABEL_SPELLINGS)
        if column and values[column[0]] not in (None, "") and not _is_hidden(values[column[0]], task):
            return False
    return True


def _text_columns(task: TaskConfig) -> tuple[tuple[str, ...], Sequence[tuple[str, ...]]]:
    """The task's own, and the known spellings, of which the first is pet's."""
    return (
        ((task.text, task.text_pair), _PAIR_SPELLINGS)
        if task.text_pair
        else ((task.text,), _SINGLE_SPELLINGS)
    )


def _columns(
    values: Mapping[str, Any], wanted: tuple[str, ...], spellings: Iterable[tuple[str, ...]]
) -> tuple[str, ...] | None:
    """The known spellings stand in for each other. A column named in any other way must be there."""
    for columns in [wanted, *spellings] if wanted in spellings else [wanted]:
        if all(column in values for column in columns):
            return columns
    return None


def _missing_columns(wanted: tuple[str, ...], values: Mapping[str, Any], keys: str) -> ValueError:
    return ValueError(
        f"expected {' and '.join(map(repr, wanted))} as columns, found {', '.join(map(repr, values))}. "
        f"Mend the line, or set {keys}."
    )


def _text(values: Mapping[str, Any], column: str) -> str:
    text = values[column]
    if not isinstance(text, str):
        raise ValueError(f"'{column}' must be text, not {text!r:.40}. Mend or remove the line.")
    try:
        text.encode()
    except UnicodeEncodeError:
        raise ValueError(f"'{column}' holds half of a Unicode surrogate pair. Mend the line.") from None
    return text


def _label(values: Mapping[str, Any], task: TaskConfig, read_label: ReadLabel) -> Any:
    column = _columns(values, (task.label,), _LABEL_SPELLINGS)
    if column is None:
        raise _missing_columns((task.label,), values, "task.label")
    if values[column[0]] in (None, ""):
        raise ValueError("the label is empty. Give the row a label, or remove it.")
    if _is_hidden(values[column[0]], task):
        raise ValueError(
            "the label -1 marks a hidden one, in a set that needs labels. Label or remove the row."
        )
    return read_label(values[column[0]])


def _is_hidden(value: Any, task: TaskConfig) -> bool:
    """The hub writes -1 for a label that it keeps secret. In data from elsewhere, -1 may be a real label."""
    return task.source.hub is not None and value in (-1, "-1", "-1.0")
