"""What every source of data provides: named tables of records."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

# Far above real use. Past these, a file is most likely damaged or a column mistaken.
MOST_CHARACTERS = 1_000_000  # In a row.
MOST_CLASSES = 5_000


class Uncomputed(str):
    """A spreadsheet's formula that was saved without its result."""


class Record(NamedTuple):
    where: str  # Such as `rte/train.jsonl, line 7`.
    values: Mapping[str, Any]  # By column.
    fault: str | None = None  # Why this one can't be read, though those after it can.


@dataclass(frozen=True)
class Table:
    name: str
    records: Callable[[], Iterator[Record]]
    # The classes of each column, in order, where the source declares them.
    classes: Mapping[str, Sequence[str]] = field(default_factory=dict)
    notes: Sequence[str] = ()  # What had to be guessed to read it.
    once: bool = False  # A stream, which can't be read again.
    has_header: bool = False  # Whether a line was taken for the names of the columns.


@dataclass(frozen=True)
class Source:
    description: str
    # By split: train, validation and test, their variants such as test_mismatched, and diagnostic.
    tables: Mapping[str, Table]
    # A benchmark as it was published. Its test set is for submissions, even where the labels are known.
    official: bool
    is_download: bool = False  # Laid out as the benchmark's own, though it may have been given test labels.
    is_one_file: bool = False  # From which all splits are to be cut.
    others: Sequence[str] = ()  # Files beside the tables that might hold rows too.


def split_name(name: str) -> str:
    """pet's name for a split that a source calls `dev`, `val`, `eval` or `validation_matched`."""
    split, _, variant = name.lower().removesuffix("_matched").partition("_")
    split = "validation" if split in ("dev", "val", "valid", "eval") else split
    return f"{split}_{variant}" if variant else split
