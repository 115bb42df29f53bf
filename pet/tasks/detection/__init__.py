"""What a user's table says of its task. What is clear is inferred, and what is not is asked."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from pet.config.task import TaskConfig, column_names
from pet.data.sources.tables import Table
from pet.data.spelling import decimal_mark, quoted
from pet.errors import UserError
from pet.tasks.detection.choices import with_places
from pet.tasks.detection.classes import with_classes
from pet.tasks.detection.columns import named_columns, with_columns
from pet.tasks.detection.kind import check_quantity, kind_of_labels
from pet.tasks.detection.labels import Labels, labelled_cells
from pet.tasks.detection.misreadings import refuse_a_second_header, refuse_missing_values, refuse_structures
from pet.tasks.detection.texts import generative_kind, with_framing, with_texts
from pet.tasks.multiple_choice import choice_columns


def inferred(task: TaskConfig, table: Table, has_template: Callable[[], bool]) -> tuple[TaskConfig, str]:
    """The task with its columns, its kind and its classes; and a sentence that says how it is read."""
    if kind := generative_kind(task, table):
        task, unused = with_texts(replace(task, kind=kind), table)
        task = with_framing(task, table, has_template)
    else:
        task, unused = with_columns(task, table)
        task = task if task.target else _with_labels(task, table)
    separator = task.settings.get("separator")
    words: dict[str, Any] = {
        task.kind_name: True,
        **{f"{key} {quoted(names)}": names for key, names in named_columns(task).items()},
    }
    words[f"labels split at {separator!r}"] = separator
    words["through the model's chat template"] = task.settings.get("chat") is True
    words[f"not used: {quoted(unused, 10)}"] = unused
    return task, "; ".join(filter(words.get, words))


def _with_labels(task: TaskConfig, table: Table) -> TaskConfig:
    column, *more = column_names(task.label)
    if more:
        return replace(_of_kind(task, "multilabel"), labels=task.labels or [column, *more])
    if choice_columns(task) and task.kind in ("auto", "multiple_choice"):
        return with_places(task, table)
    values = (value for _, value in labelled_cells(task, table))
    counts = Counter(
        tuple(map(str, value)) if isinstance(value, list) else str(value).strip() for value in values
    )
    if not counts:  # Reading the rows will say what is wrong with the first.
        return replace(_of_kind(task, "classification"), labels=task.labels or ["0", "1"])
    labels = Labels(column, f"The column '{column}' of {table.name}", counts, table.classes.get(column))
    if table.has_header and not task.labels:
        refuse_a_second_header(labels, next(table.records()).where)
    refuse_structures(labels)
    if task.kind == "auto":
        task = replace(task, kind=kind_of_labels(task, labels))
    if task.kind == "regression":
        check_quantity(labels, asked=True)
        return _with_decimal(task, labels)
    if not (task.labels or labels.declared):
        refuse_missing_values(labels)
    return with_classes(task, labels)


def _with_decimal(task: TaskConfig, labels: Labels) -> TaskConfig:
    """The run keeps the mark that train shows, for any file whose own numbers leave it open."""
    shown = decimal_mark(labels.texts)
    if task.decimal and shown not in (None, task.decimal):
        raise UserError(
            f"{labels.where} has a decimal {shown}, which is not what task.decimal says. Drop it."
        )
    return replace(task, decimal=task.decimal or shown)


def _of_kind(task: TaskConfig, kind: str) -> TaskConfig:
    return replace(task, kind=kind) if task.kind == "auto" else task
