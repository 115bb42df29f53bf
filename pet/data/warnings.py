"""What a user should know about the splits before training."""

from collections import Counter
from collections.abc import Iterator, Mapping

from pet.data.row_store import Rows
from pet.data.rows import Reading
from pet.data.spelling import quoted
from pet.data.splits import text_key


def class_counts(rows: Rows, task: Reading) -> Counter[str]:
    counts: Counter[str] = Counter()
    for label, count in Counter(rows.labels).items():
        counts.update(dict.fromkeys(task.classes_of(label), count))
    return counts


def unsplit_classes(task: Reading, train: Rows, *cut: Rows) -> Iterator[str]:
    held = {name for rows in cut for name in class_counts(rows, task)}
    if cut and (rare := sorted(class_counts(train, task).keys() - held)):
        yield f"These classes are too rare to split, and stay in train: {quoted(rare)}."


def overlaps(train: Rows, given: Mapping[str, Rows]) -> Iterator[str]:
    keys = {name: [(text_key(row), row.group) for row in rows] for name, rows in given.items()}
    wanted = {key for pairs in keys.values() for pair in pairs for key in pair if key}
    seen = {key for row in (train if wanted else ()) for key in (text_key(row), row.group) if key in wanted}
    for name, pairs in keys.items():
        counts = {
            "also occur in train by their text": sum(text in seen for text, _ in pairs),
            "share a group with train": sum(group in seen and text not in seen for text, group in pairs),
        }
        for what, count in counts.items():
            if count:
                yield f"{count:,} of {len(pairs):,} {name} rows {what}, which inflates the score there."
