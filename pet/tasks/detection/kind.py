"""Whether labels are classes, sets of classes or quantities, and whether they are labels at all."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NoReturn

from pet.config.task import TaskConfig, column_names
from pet.data.spelling import as_list, column_key, label_key, readings
from pet.errors import UserError
from pet.tasks.detection.columns import CLASS_NAMES, SCORE_NAMES, is_aspect_column
from pet.tasks.detection.labels import Labels
from pet.tasks.detection.profiles import is_id_name

# Up to this many different whole numbers are taken for classes, as stars and grades are.
_MOST_GRADES = 20
# If fewer than this share of the rows are unlike the others, they may be typos.
_FEW = 0.01


def kind_of_labels(task: TaskConfig, labels: Labels) -> str:
    has_classes = bool(task.labels or labels.declared)
    numbers = [text for text in labels.texts if readings(text)]
    if task.settings.get("separator") or _are_lists(labels):
        return "multilabel"
    if not has_classes and sum(labels.counts[text] for text in numbers) >= 0.9 * labels.rows:
        if kind := _kind_of_numbers(labels, numbers):
            return kind
    elif mark := labels.clear_separator:
        _ask_if_few(labels, [text for text in labels.texts if mark in text], "multilabel")
        return "multilabel"
    elif not has_classes and (mark := labels.any_separator) and _share_parts(labels, mark):
        example = next(text for text in labels.texts if mark in text)
        _ask(labels, f"values such as {example!r:.60}, which may be one class or several", "multilabel")
    if task.settings.get("spans"):
        return "spans"
    return "aspect" if any(map(is_aspect_column, column_names(task.text_pair))) else "classification"


def check_quantity(labels: Labels, asked: bool) -> None:
    """Refuse whole numbers that hardly repeat as IDs, unless they may be quantities and the user says so."""
    keys = {*map(label_key, labels.counts)}
    if len(keys) < max(10, 0.95 * labels.rows) or not all(key.isdecimal() for key in keys):
        return
    numbers = [*map(int, keys)]
    is_surely = is_id_name(labels.column) or max(numbers) - min(numbers) < 1.05 * len(numbers)
    if is_surely or not (asked or column_key(labels.column) in SCORE_NAMES):
        other = "" if is_surely else ", or task.kind=regression if it is a quantity"
        raise UserError(
            f"{labels.where} looks like an ID: it has {len(keys):,} different whole numbers in "
            f"{labels.rows:,} rows. Set task.label to the column with the label{other}."
        )


def _are_lists(labels: Labels) -> bool:
    """Return whether labels are lists. `[Bug]` is a name, unless other brackets hold several or none."""
    lists = ((text, items) for text in labels.texts if (items := as_list(text)) is not None)
    has_real_lists = len(labels.texts) < len(labels.counts)
    return has_real_lists or any(len(items) != 1 or "'" in text or '"' in text for text, items in lists)


def _kind_of_numbers(labels: Labels, numbers: Sequence[str]) -> str | None:
    """Return the kind of task for numeric labels, or None if they are classes."""
    name, kinds = column_key(labels.column), len({*map(label_key, labels.counts)})
    fractions = [text for text in numbers if not all(value.is_integer() for value in readings(text).values())]
    if fractions and labels.clear_separator == "," and _may_be_pairs(fractions) and name not in SCORE_NAMES:
        if name in ("labels", "tags") or any(text.count(",") > 1 for text in labels.texts):
            return "multilabel"
        doubt = f"values such as {fractions[0]!r}, which may be a number or two classes"
        _ask(labels, doubt, "multilabel", "regression")
    if fractions:
        is_few, recurs = kinds <= _MOST_GRADES, kinds <= labels.rows / 2
        if is_few:
            _ask_if_few(labels, fractions, "regression")
        # Versions and sections are numbered 1.1 and 1.10.
        has_twins = recurs and name not in SCORE_NAMES and any(f"{n}0" in labels.counts for n in fractions)
        if has_twins or (is_few and name in CLASS_NAMES and name != "label"):
            _ask(labels, f"values such as {fractions[0]!r}, which may be codes or quantities", "regression")
        return "regression"
    check_quantity(labels, asked=False)
    if kinds <= _MOST_GRADES or re.sub("_(id|index)$", "", name) in CLASS_NAMES:
        return None
    if name not in SCORE_NAMES and kinds <= labels.rows / 2:
        _ask(labels, f"{kinds:,} different whole numbers, which may be classes or quantities", "regression")
    return "regression"


def _may_be_pairs(fractions: Sequence[str]) -> bool:
    """Return whether `1,2` may be two classes. `3,3` would repeat one, and halves or quarters are ratings."""
    pairs = [text.split(",") for text in fractions if "," in text]
    is_decimal = any(first == last or re.match(r"0\d", last) for first, *_, last in pairs)
    return not (is_decimal or {last for *_, last in pairs} <= {"5", "25", "75"})


def _share_parts(labels: Labels, mark: str) -> bool:
    values = {frozenset(map(label_key, text.split(mark))) for text in labels.texts}
    uses = Counter(part for value in values for part in value)
    return max(uses.values()) > 1 and len(uses) <= labels.rows / 2


def _ask_if_few(labels: Labels, odd: Sequence[str], kind: str) -> None:
    if (count := sum(labels.counts[text] for text in odd)) < _FEW * labels.rows:
        doubt = f"values such as {odd[0]!r:.60} in only {count:,} of {labels.rows:,} rows. Fix any typo"
        _ask(labels, doubt, kind)


def _ask(labels: Labels, doubt: str, kind: str, other: str = "classification") -> NoReturn:
    raise UserError(f"{labels.where} has {doubt}. Set task.kind={other} or task.kind={kind}.")
