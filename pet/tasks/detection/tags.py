"""The columns and the tags of a table of tagged words."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any

from pet.config.task import TaskConfig
from pet.data.cells import Cells, Columns, flat
from pet.data.sources.tables import Table
from pet.data.spelling import as_list, is_blank, label_key, spelled, structured
from pet.errors import UserError
from pet.metrics.tags import OUTSIDE, fits_entities, parts_of
from pet.tasks.detection.columns import as_spelled, first_named, free_columns, unclear
from pet.tasks.detection.profiles import profiles_of
from pet.tasks.tagged_words import tags_in

KIND = "token_classification"
_WORD_NAMES = ["tokens", "words"]
_TEXT_NAMES = ["text", "data.text", "sentence", "content"]
_TAG_NAMES = ["ner_tags", "ner", "tags", "labels", "label", "upos", "pos_tags"]
_SPAN_NAMES = ["spans", "entities", "label", "labels", "annotations", "ner"]
_SAMPLE_ROWS = 200


def is_tagged(task: TaskConfig, table: Table) -> bool:
    """Say whether the first rows have a list of tags for their words, or spans of characters."""
    return task.kind == KIND or (task.kind == "auto" and _columns(task, table) is not None)


def with_tags(task: TaskConfig, table: Table) -> tuple[TaskConfig, list[str]]:
    """Return the task with its columns and tags, and the columns that it does not use."""
    if task.source.is_published:
        return task, []
    profiles = profiles_of(table)
    task = as_spelled(replace(task, kind=KIND), profiles, table)
    text, label = _columns(task, table) or (
        task.text or first_named(profiles, _WORD_NAMES + _TEXT_NAMES),
        task.label or first_named(profiles, _TAG_NAMES + _SPAN_NAMES),
    )
    if not (text and label):
        what, key = ("the tags", "label") if text else ("the words", "text")
        unclear(table, what, [], profiles, f"task.{key} to one")
    task = _with_names(replace(task, text=text, label=label), table)
    return task, [*free_columns(task, profiles)]


def _columns(task: TaskConfig, table: Table) -> tuple[str, str] | None:
    rows = [flat(values) for _, values, fault in islice(table.records(), _SAMPLE_ROWS) if not fault]
    names: dict[str, Any] = {name: None for row in rows for name in row}

    def among(given: Any, usual: list[str]) -> Iterator[str]:
        wanted = [label_key(given)] if isinstance(given, str) else [] if given else usual
        return filter(None, (first_named(names, [name]) for name in wanted))

    # Beside a column of plain labels, spans only describe the text, unless the user asks for them.
    plain = (structured(row.get(label)) for label in among(None, ["label", "class"]) for row in rows)
    has_classes = task.kind == "auto" and any(not (is_blank(v) or isinstance(v, list)) for v in plain)
    for label in among(task.label, [] if has_classes else _SPAN_NAMES):
        if any(_has_spans(row.get(label)) for row in rows):
            return next(((text, label) for text in among(task.text, _TEXT_NAMES)), None)
    for text in among(task.text, _WORD_NAMES + _TEXT_NAMES):
        for label in among(task.label, _TAG_NAMES):
            if 2 * sum(_has_tags(row.get(text), row.get(label)) for row in rows) > len(rows):
                return text, label
    return None


def _has_spans(value: Any) -> bool:
    first = spans[0] if isinstance(spans := structured(value), list) and spans else None
    if isinstance(first, dict):
        parts = first["result"] if isinstance(first.get("result"), list) else [{"value": first}]
        return any(
            {"start", "start_offset"} & {*part.get("value", ())} for part in parts if isinstance(part, dict)
        )
    return isinstance(first, list | tuple) and [*map(type, first)] == [int, int, str]


def _has_tags(words: Any, tags: Any) -> bool:
    """Take two lists of one length for words and tags. Beside a text, only tags such as B-PER are sure."""
    found = as_list(tags) or str(tags).split()
    if (listed := as_list(words)) and as_list(tags):
        return len(listed) == len(found)
    is_aligned = isinstance(words, str) and len(found) == len(words.split()) > 2
    return is_aligned and all(fits_entities(str(tag)) for tag in found)


def _with_names(task: TaskConfig, table: Table) -> TaskConfig:
    columns, counts = Columns(table, task), Counter[str]()
    for record in table.records():
        with suppress(ValueError):  # Reading the rows will say what is wrong with it.
            counts.update(map(spelled, tags_in(Cells(record.values, columns)) or []))
    are_numbers = counts and all(re.fullmatch(r"-?\d+", tag) for tag in counts)
    if names := task.labels or table.classes.get(str(task.label)):
        numbers = {
            str(number): name for number, name in enumerate(names) if are_numbers and not name.isdecimal()
        }
        return replace(task, labels=[*names], spellings=numbers | task.spellings)
    if are_numbers:
        raise UserError(
            f"The tags in '{task.label}' of {table.name} are numbers, which don't show the entities. "
            "Name them in their order, as in task.labels=[O,B-PER,I-PER]."
        )
    respelled = {*map(label_key, task.spellings)}
    by_key = {
        label_key(tag): tag for tag, _ in reversed(counts.most_common()) if label_key(tag) not in respelled
    }
    tags = {*by_key.values(), *task.spellings.values()}
    if sum("-" in tag and fits_entities(tag) for tag in tags) < len(tags - {OUTSIDE}) / 2:
        return replace(task, labels=sorted(tags))
    # A tag that is no part of the scheme is a typo, which reading the rows will name.
    kinds = {label_key(kind): kind for at, kind in map(parts_of, sorted(tags)) if at != OUTSIDE}
    inside = {label_key(tag): tag for tag in (f"I-{kind}" if kind else "I" for kind in kinds.values())}
    own = {label_key(tag): tag for tag in tags if parts_of(tag)[0] != OUTSIDE}
    names = sorted((inside | own).values(), key=lambda tag: parts_of(tag)[::-1])
    return replace(task, labels=[OUTSIDE, *(names or ["I"])])
