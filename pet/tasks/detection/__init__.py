"""Inferring a task from a user's table. Where the table is ambiguous, an error asks the user."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace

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
from pet.tasks.detection.questions import has_questions, with_questions
from pet.tasks.detection.tags import is_tagged, with_tags
from pet.tasks.detection.texts import generative_kind, with_framing, with_texts
from pet.tasks.multiple_choice import choice_columns


def inferred(task: TaskConfig, table: Table, has_template: Callable[[], bool]) -> tuple[TaskConfig, str]:
    """Return the task with its columns, kind and classes filled in, and a summary of how it is read."""
    if kind := generative_kind(task, table):
        task, unused = with_texts(replace(task, kind=kind), table)
    elif not task.target and has_questions(task, table):
        task, unused = with_questions(task, table)
    elif not task.target and is_tagged(task, table):
        task, unused = with_tags(task, table)
    else:
        task, unused = with_columns(task, table)
        task = task if task.target else _with_labels(task, table)
    task = with_framing(task, table, has_template)
    summary = [task.kind_name]
    summary += [f"{key} {quoted(names)}" for key, names in named_columns(task).items() if names]
    if separator := task.settings.get("separator"):
        summary.append(f"labels split at {separator!r}")
    if task.settings.get("chat") is True:
        summary.append("through the model's chat template")
    if unused:
        summary.append(f"not used: {quoted(unused, 10)}")
    return task, "; ".join(summary)


def _with_labels(task: TaskConfig, table: Table) -> TaskConfig:
    column, *more = column_names(task.label)
    if more:
        return replace(_of_kind(task, "multilabel"), labels=task.labels or [column, *more])
    if choice_columns(task) and task.kind in ("auto", "multiple_choice"):
        return task if task.source.is_published else with_places(task, table)
    cells = (value for _, value in labelled_cells(task, table))
    counts = Counter(tuple(map(str, cell)) if isinstance(cell, list) else str(cell).strip() for cell in cells)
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
        # The run records the mark that train shows, for any later file whose own numbers leave it open.
        shown = decimal_mark(labels.texts)
        if task.decimal and shown not in (None, task.decimal):
            raise UserError(f"{labels.where} has a decimal {shown}, which contradicts task.decimal. Drop it.")
        return replace(task, decimal=task.decimal or shown)
    if not (task.labels or labels.declared):
        refuse_missing_values(labels)
    return with_classes(task, labels)


def _of_kind(task: TaskConfig, kind: str) -> TaskConfig:
    return replace(task, kind=kind) if task.kind == "auto" else task
