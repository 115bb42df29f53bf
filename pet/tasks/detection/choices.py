"""How the answers of a multiple-choice table name their choices."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from string import ascii_uppercase
from typing import Any

from pet.config.task import TaskConfig
from pet.data.sources.tables import Table
from pet.data.spelling import label_key, quoted
from pet.errors import UserError
from pet.tasks.detection.labels import labelled_cells
from pet.tasks.multiple_choice import choice_columns, choices_in


def with_places(task: TaskConfig, table: Table) -> TaskConfig:
    """Infer whether answers name a choice by its text, its column, a letter, or a number from 0 or 1."""
    answers, most, by_text, columns = Counter[str](), 2, 0, choice_columns(task)
    for cells, value in labelled_cells(task, table):
        with suppress(ValueError):
            choices = [*map(label_key, choices_in(cells, columns))]
            answers[label_key(value)] += 1
            most, by_text = max(most, len(choices)), by_text + (label_key(value) in choices)
    rows = answers.total()
    letters = [*ascii_uppercase, *(f"#{number + 1}" for number in range(26, most))]
    names = task.labels or [*(columns if len(columns) > 1 else letters[:most])]
    asked, task = task.kind != "auto", replace(task, kind="multiple_choice", labels=names)
    if task.spellings or not rows:
        return task

    schemes: list[Sequence[Any]] = [names, letters, range(len(names)), range(1, len(names) + 1)]
    spellings = [dict(zip(map(label_key, scheme), names, strict=False)) for scheme in schemes]
    fits = [sum(answers[key] for key in scheme) for scheme in spellings]
    hint = f"as in task.spellings.1={names[0]} task.spellings.2={names[1]}"
    if by_text > 0.9 * rows:
        if max(fits) >= by_text and not asked:
            raise UserError(
                f"The answers in {table.name} may be the choices themselves, or their places. "
                f"Set task.kind=multiple_choice for the first, or spell out the places, {hint}."
            )
        return task
    if max(fits) < rows / 2 and not asked:
        raise UserError(
            f"The columns {quoted(columns)} of {table.name} look like choices, but most of {task.label!r} "
            "names none of them. Set task.label to the answers, or task.kind=classification."
        )
    if fits[2] == fits[3] == max(fits) > fits[0]:
        raise UserError(
            f"The answers in {table.name} may count the choices from 0 or from 1. Say which, {hint}."
        )
    return replace(task, spellings=spellings[fits.index(max(fits))])
