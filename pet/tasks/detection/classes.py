"""The names and the order of a task's classes."""

from collections import Counter, defaultdict
from dataclasses import replace

from pet.config.task import TaskConfig
from pet.data.sources.tables import MOST_CLASSES
from pet.data.spelling import as_list, label_key, quoted, readings, spelled
from pet.errors import UserError
from pet.tasks.detection.labels import Labels
from pet.tasks.multilabel import MultiLabelOptions, are_flags, labels_in

# Among classes that are numbers, these stand for a missing one.
_NO_NUMBER = {"nan", "na", "n/a", "null", "none", "inf", "-", "?"}


def with_classes(task: TaskConfig, labels: Labels) -> TaskConfig:
    separator = MultiLabelOptions.of(task).separator
    if task.kind == "multilabel":
        lists = [items for items in map(as_list, labels.counts) if items is not None]
        if len(lists) < len(labels.counts):
            separator = separator or labels.clear_separator or labels.any_separator
            task = task.with_settings(separator=separator)
        elif len(sizes := {*map(len, lists)}) == 1 and all(map(are_flags, lists)):
            return _with_flags(task, labels, sizes.pop())
    meant = {label_key(spelling): name for spelling, name in task.spellings.items()}
    counts: Counter[str] = Counter()
    for value, count in labels.counts.items():
        named = labels_in(value, separator) if task.kind == "multilabel" else [value]
        for name in dict.fromkeys(map(str, named)):
            counts[meant.get(label_key(name)) or spelled(name)] += count
    if all(readings(name) or label_key(name) in _NO_NUMBER for name in counts):
        counts = Counter({name: count for name, count in counts.items() if readings(name)})

    names = task.labels or list(labels.declared or _classes(counts, labels))
    # A table may hold the numbers of classes that the user or the data set names.
    places = {str(number): name for number, name in enumerate(names)}
    is_numbered = labels.declared or {*map(label_key, counts)} <= {*places}
    if is_numbered and not task.spellings and not any(map(readings, names)):
        task = replace(task, spellings=places)
    return replace(task, labels=names)


def _with_flags(task: TaskConfig, labels: Labels, count: int) -> TaskConfig:
    """Name the classes of a column in which each list has a 0 or a 1 for every class."""
    names = task.labels or [f"{labels.column}_{number}" for number in range(count)]
    if len(names) != count or any(map(readings, names)):
        raise UserError(f"{labels.where} has lists of {count} flags. Give task.labels a word for each.")
    return replace(task, labels=names)


def _classes(counts: Counter[str], labels: Labels) -> list[str]:
    """Return each class in its commonest spelling, in numerical or else alphabetical order."""
    spellings = defaultdict(list)
    for value, count in counts.items():
        spellings[label_key(value)].append((-count, value.swapcase(), value))
    where, found = labels.where, len(spellings)
    if found > max(5, max(labels.rows, counts.total()) / 2):
        raise UserError(
            f"{where} looks like an ID or free text: it has {found:,} different values in {labels.rows:,} "
            f"rows, such as {quoted(list(counts)[:2])}. Set task.label to the column with the label, or if "
            "these are the classes, list them in task.labels."
        )
    if found > MOST_CLASSES:
        raise UserError(f"{where} has {found:,} classes, and pet takes {MOST_CLASSES:,}. Merge rare ones.")
    if found < 2:
        only = quoted(counts) or "none"
        raise UserError(f"{where} has no class but {only}. Add rows of another, or set task.label.")
    names = [min(options)[-1] for _, options in sorted(spellings.items())]
    if all(map(readings, names)):
        names.sort(key=lambda name: min(readings(name).values()))
    return names
