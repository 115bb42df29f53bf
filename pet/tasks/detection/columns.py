"""Which columns of a user's table are the texts and the label, where that is clear."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NoReturn

from pet.config.task import TaskConfig, column_names
from pet.data.cells import PAIR_SPELLINGS, find_column
from pet.data.sources.tables import Table
from pet.data.spelling import column_key, label_key, quoted, readings
from pet.errors import UserError, did_you_mean
from pet.tasks.detection.profiles import ColumnProfile, profiles_of
from pet.tasks.multilabel import FLAGS
from pet.tasks.multiple_choice import choice_columns
from pet.tasks.spans import SpanOptions

CLASS_NAMES = ["label", "class", "category", "intent", "topic", "sentiment", "polarity", "stance"]
SCORE_NAMES = ["score", "rating", "price", "value", "amount"]
_LABEL_NAMES = ["label", "labels", "gold_label", "class", "target", "y"]
# With one of these names, a column may be the label whatever its values look like.
_LIKELY_LABEL = re.compile(f"({'|'.join(CLASS_NAMES)})(_id|_index)?|tags|{'|'.join(SCORE_NAMES)}")
_ANSWER_NAMES = ["answer", "answerkey", "answer_key", "correct", "correct_answer"]
_ASPECT_NAMES = ["aspect", "aspect_term", "term"]
_CHOICE_NAME = re.compile(r"(choice|option|ending|answer|sol|alternative)?_?([a-j]|(?<=\D)\d\d?)")
_CHOICE_LISTS = ["choices", "options", "endings", "choices.text"]

Profiles = Mapping[str, ColumnProfile]


def with_columns(task: TaskConfig, table: Table) -> tuple[TaskConfig, list[str]]:
    """Return the task with its columns spelled as in the table, and the columns that it does not use."""
    profiles = profiles_of(table)
    if task.source.is_published:
        return task, []

    _check_header(task, profiles, table)
    task = as_spelled(task, profiles, table)
    # Where the user has named the text and the label, no other column changes the kind.
    guessed = [] if task.text and task.label else ["auto"]
    if not choice_columns(task) and task.kind in (*guessed, "multiple_choice"):
        task = task.with_settings(choices=choices_among(free_columns(task, profiles)))
        if task.kind == "auto":
            _ask_about_options(task, profiles, table)
    if not task.text_pair and not choice_columns(task) and task.kind in (*guessed, "aspect"):
        task = replace(task, text_pair=_aspect(task, free_columns(task, profiles)))
        if task.kind == "auto" and column_key(str(task.text_pair)) == "term":
            _ask(table, [str(task.text_pair)], "an aspect", "aspect")
    if not task.text:
        task = _with_known_texts(task, free_columns(task, profiles))
    if not task.label:
        task = replace(task, label=_label(task, free_columns(task, profiles), profiles, table))
    if not task.text:
        task = replace(task, text=_text(free_columns(task, profiles), profiles, table))
    if both := {*column_names(task.label)} & {*column_names(task.text), *column_names(task.text_pair)}:
        raise UserError(f"{quoted(both)} is both a text and the label. Change task.text or task.label.")
    return task, list(free_columns(task, profiles))


def named_columns(task: TaskConfig) -> dict[str, tuple[str, ...]]:
    texts = {"text": task.text, "text_pair": task.text_pair, "choices": [*choice_columns(task)]}
    others = {"label": task.label, "group": task.group, "time": task.time}
    return {key: column_names(names) for key, names in (texts | others).items()}


def as_spelled(task: TaskConfig, profiles: Profiles, table: Table) -> TaskConfig:
    for key, names in named_columns(task).items():
        if found := [_existing(name, key, profiles, table) for name in names]:
            value: Any = found if len(found) > 1 else found[0]
            task = task.with_settings(choices=value) if key == "choices" else replace(task, **{key: value})
    return task


def is_aspect_column(name: str) -> bool:
    return column_key(name) in (*_ASPECT_NAMES, "target")


def _aspect(task: TaskConfig, free: Profiles) -> str | None:
    """Find an aspect column that the text and label can spare. `target` counts if another is the label."""
    has_label = task.label or first_named(free, CLASS_NAMES)
    name = first_named(free, [*_ASPECT_NAMES, "target"] if has_label else _ASPECT_NAMES)
    is_spare = len(free) > (not task.text) + (not task.label)
    return name if name and is_spare and not free[name].is_numeric else None


def free_columns(task: TaskConfig, profiles: Profiles) -> dict[str, ColumnProfile]:
    names = [name for names in named_columns(task).values() for name in names]
    names += [name for s in SpanOptions.of(task).spans for name in (s.start, s.end, s.word, s.phrase) if name]
    used = {find_column(name, tuple(profiles)) for name in names}
    return {name: profile for name, profile in profiles.items() if name not in used and profile.filled}


def _existing(name: str, key: str, profiles: Profiles, table: Table) -> str:
    if (column := find_column(name, tuple(profiles))) is None:
        raise UserError(
            f"{table.name} has no column '{name}'.{did_you_mean(name, profiles)} "
            f"Its columns are {quoted(profiles)}. Set task.{key} to one of them."
        )
    return column


def first_named(profiles: Profiles, names: Sequence[str]) -> str | None:
    """Return the column that matches the earliest of the names."""
    by_key = {column_key(column): column for column in reversed([*profiles])}
    return next((name if name in profiles else by_key[name] for name in names if name in by_key), None)


def choices_among(free: Profiles) -> str | list[str] | None:
    if (listed := first_named(free, _CHOICE_LISTS)) and (free[listed].is_list or free[listed].words):
        return listed
    series: dict[str | None, list[str]] = {}
    for name, profile in free.items():
        is_flag = profile.values <= {"0", "1", "true", "false"}
        if (match := _CHOICE_NAME.fullmatch(column_key(name))) and not is_flag:
            series.setdefault(match[1], []).append(name)
    # Columns that are only called A and B are choices if there is also a question and an answer.
    found = [names for word, names in series.items() if 1 < len(names) <= len(free) - 2 * (word is None)]
    return sorted(found[0], key=lambda name: (len(name), name)) if len(found) == 1 else None


def _with_known_texts(task: TaskConfig, free: Profiles) -> TaskConfig:
    if task.text_pair:
        return replace(task, text=first_named(free, ["text", "sentence"]))
    questions = [("context", "question"), ("premise", "question")] if choice_columns(task) else []
    for pair in [*PAIR_SPELLINGS, *questions]:
        first, second = (first_named(free, [column_key(name)]) for name in pair)
        if first and second:
            return replace(task, text=first, text_pair=second)
    return replace(task, text=first_named(free, ["text"]))


def _label(task: TaskConfig, free: Profiles, everything: Profiles, table: Table) -> str | list[str]:
    if named := first_named(free, [*_LABEL_NAMES, *(_ANSWER_NAMES if choice_columns(task) else [])]):
        return named
    candidates = [
        name
        for name, profile in free.items()
        if profile.may_be_label or name in table.classes or _LIKELY_LABEL.fullmatch(column_key(name))
    ]
    if not task.text and len(prose := [name for name, profile in free.items() if profile.is_prose]) == 1:
        candidates = [name for name in candidates if name not in prose]
    flags = [name for name in candidates if free[name].values <= {*FLAGS}]
    if task.kind == "multilabel" and len(flags) > 1:
        return flags
    if len(declared := [name for name in candidates if name in table.classes]) == 1:
        return declared[0]
    if len(candidates) == 1:
        return candidates[0]
    hint = "task.label to one"
    if len(flags) > 1:
        hint += f", or for multi-label to several, as in task.label=[{','.join(flags[:3])}]"
    if not candidates:
        hint += ". If the model is to generate text, set task.kind=seq2seq or causal"
    unclear(table, "the label", candidates, everything, hint)


def _text(free: Profiles, everything: Profiles, table: Table) -> str:
    candidates = [name for name, profile in free.items() if profile.may_be_text]
    candidates = [name for name in candidates if free[name].is_prose] or candidates
    if len(candidates) == 1:
        return candidates[0]
    hint = "task.text to one"
    if candidates:
        hint += f", or join several, as in task.text=[{','.join(candidates[:2])}], or add task.text_pair"
    unclear(table, "the text", candidates, everything, hint)


def unclear(table: Table, what: str, candidates: Sequence[str], profiles: Profiles, hint: str) -> NoReturn:
    doubt = f"it may be any of {quoted(candidates)}" if candidates else "none looks like it"
    if len(profiles) == 1:
        hint = f"task.delimiter if there should be more, or else add a column with {what}"
    if table.name.lower().endswith(".txt"):
        hint += ". For plain text, set task.kind=causal or autoencoder"
    raise UserError(
        f"Can't tell which column of {table.name} is {what}: {doubt}. "
        f"Its columns are {quoted(profiles)}. Set {hint}."
    )


def _ask_about_options(task: TaskConfig, profiles: Profiles, table: Table) -> None:
    """Ask about options with few values beside a text and a label: they may be a colour and a size."""
    options = [profiles[name] for name in choice_columns(task)]
    is_plain = all(first_named(profiles, [name]) for name in ("text", "label"))
    if is_plain and len(options) > 1 and all(option.recurs for option in options):
        _ask(table, [option.name for option in options], "choices", "multiple_choice")


def _ask(table: Table, columns: Sequence[str], what: str, kind: str) -> NoReturn:
    raise UserError(
        f"{table.name} may have {what} in {quoted(columns)}, or something that the task should not use. "
        f"Set task.kind={kind} for the first, or task.kind=classification for the second."
    )


def _check_header(task: TaskConfig, profiles: Profiles, table: Table) -> None:
    """Refuse a header that looks like the rows below it, unless it has a column that the user named."""
    named = [name for key in (task.text, task.label) for name in column_names(key)]
    if not table.has_header or any(find_column(name, tuple(profiles)) for name in named):
        return
    repeated = {name for name, profile in profiles.items() if label_key(name) in profile.values}
    values = repeated | {name for name, profile in profiles.items() if profile.is_numeric and readings(name)}
    texts = repeated | {name for name in profiles if len(name.split()) > 1}
    if any(value != text for value in values for text in texts):
        raise UserError(
            f"{table.name} seems to have no header: its first line is {quoted(profiles)}. "
            "Add a line that names the columns, or name them with task.source.header=[text,label]."
        )
