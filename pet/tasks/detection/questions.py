"""The columns of a table of questions whose answers lie in a context."""

from dataclasses import replace
from itertools import islice
from typing import Any

from pet.config.task import TaskConfig
from pet.data.cells import flat
from pet.data.sources.tables import Table
from pet.tasks.detection.columns import Profiles, as_spelled, first_named, free_columns, unclear
from pet.tasks.detection.profiles import profiles_of

KIND = "question_answering"
_NAMES = {
    "text": ("the question", ["question", "query"]),
    "text_pair": ("the context", ["context", "passage", "paragraph", "document", "text"]),
    "label": ("the answers", ["answers", "answer", "answer_text", "label"]),
}
_SAMPLE_ROWS = 200


def has_questions(task: TaskConfig, table: Table) -> bool:
    """Say whether the first rows have answers with the place at which they start."""
    if task.kind != "auto":
        return task.kind == KIND
    rows = (flat(values) for _, values, _ in islice(table.records(), _SAMPLE_ROWS))
    cells = ((str(name), value) for row in rows for name, value in row.items())
    is_free = task.label is None or str(task.label).lower().startswith("answer")
    return is_free and any(_says_start(name, value) for name, value in cells)


def _says_start(column: str, value: Any) -> bool:
    return column.endswith("answer_start") or (column.lower() == "answers" and "answer_start" in str(value))


def with_questions(task: TaskConfig, table: Table) -> tuple[TaskConfig, list[str]]:
    """Return the task with its columns, and the columns that it does not use."""
    if task.source.is_published:
        return task, []
    profiles = _with_objects_whole(profiles_of(table))
    task = as_spelled(replace(task, kind=KIND), profiles, table)
    for key, (what, usual) in _NAMES.items():
        if not getattr(task, key):
            found: Any = first_named(free_columns(task, profiles), usual)
            task = replace(task, **{key: found or unclear(table, what, [], profiles, f"task.{key} to one")})
    return task, [name for name in free_columns(task, profiles) if not name.endswith("answer_start")]


def _with_objects_whole(profiles: Profiles) -> Profiles:
    """Have `answers` stand for its part `answers.text`."""
    nested = {name.removesuffix(".answer_start") for name in profiles if name.endswith(".answer_start")}
    names = {f"{name}.text": name for name in nested}
    return {names.get(name, name): profile for name, profile in profiles.items()}
