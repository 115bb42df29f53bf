"""Columns of labels that would train without an error, and give a score that means nothing."""

import re

from pet.data.spelling import as_list, label_key, readings
from pet.errors import UserError
from pet.tasks.detection.labels import Labels
from pet.tasks.multilabel import are_flags

_TAG = re.compile(r"O|[BIESLU]-\S+")
# R, pandas and databases write these for a missing value.
_MISSING = {"NA", "NaN", "nan", "NULL", "null", "N/A", "<NA>", "\\N"}


def refuse_a_second_header(labels: Labels, first_row: str) -> None:
    """Refuse a first row whose label is one of the few in the column that never come again."""
    counts = labels.counts
    first, *rest = counts
    once = [value for value in counts if counts[value] == 1]
    if labels.rows < 10 or first not in once or len(once) > max(3, labels.rows / 100) or readings(first):
        return
    parts = as_list(first) or re.split(r"[\n;|,]", first)
    if {*map(label_key, parts)}.isdisjoint(map(label_key, rest)):
        raise UserError(
            f"{first_row} has the only {first!r:.60} in '{labels.column}', and so may be a second line "
            "of the header. Remove it, or if that is a class, list the classes in task.labels."
        )


def refuse_structures(labels: Labels) -> None:
    """Refuse nested objects and sequences of tags, which would pass for sets of classes."""
    lists = {value: items for value in labels.counts if (items := as_list(value))}
    if any(str(item).startswith(("{", "[")) for items in lists.values() for item in items):
        raise UserError(
            f"{labels.where} holds nested objects, and no plain labels. "
            "Write each row's classes into a column of their own, and set task.label to that."
        )
    is_flags = len({*map(len, lists.values())}) == 1 and all(map(are_flags, lists.values()))
    tagged = 0
    for value, count in labels.counts.items():
        items = [*map(str, lists.get(value) or str(value).split())]
        repeats = value in lists and len({*items}) < len(items) and not is_flags
        tagged += count * (repeats or (len(items) > 1 and all(map(_TAG.fullmatch, items))))
    if tagged > labels.rows / 2:
        raise UserError(
            f"{labels.where} holds sequences, such as a tag for each word or a question's answers. Set "
            "task.kind=token_classification or question_answering, or task.label to a column of classes."
        )


def refuse_missing_values(labels: Labels) -> None:
    """Refuse labels such as NA, unless all classes are in capitals and it may well be one of them."""
    missing = _MISSING & {*labels.texts}
    if missing and not all(text.isupper() or readings(text) for text in {*labels.texts} - missing):
        name = min(missing)
        raise UserError(
            f"{labels.where} has {name!r} in {labels.counts[name]:,} rows, which may be a class or a missing "
            "label. List the classes in task.labels, and add data.skip_invalid=true to leave the others out."
        )
