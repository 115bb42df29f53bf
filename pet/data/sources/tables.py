"""What every source of data provides: named tables of records."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

# These limits are far above real use. Past them, a file is most likely damaged or a column mistaken.
MOST_CHARACTERS = 1_000_000  # This applies to each row.
MOST_CLASSES = 5_000


class Uncomputed(str):
    """This is a spreadsheet formula that was saved without its result."""


class Record(NamedTuple):
    where: str  # An example is `rte/train.jsonl, line 7`.
    values: Mapping[str, Any]
    fault: str | None = None  # This says why the record can't be read, though those after it can.


@dataclass(frozen=True)
class Table:
    name: str
    records: Callable[[], Iterator[Record]]
    # These are the classes of each column, in order, where the source declares them.
    classes: Mapping[str, Sequence[str]] = field(default_factory=dict)
    notes: Sequence[str] = ()  # These say what had to be guessed to read the table.
    once: bool = False  # The table is a stream, which can't be read again.
    has_header: bool = False  # A line was read as the names of the columns.


@dataclass(frozen=True)
class Source:
    description: str
    # The keys are train, validation and test, their variants such as test_mismatched, and diagnostic.
    tables: Mapping[str, Table]
    # The source is a published benchmark. Its test set is for submissions, even where the labels are known.
    official: bool
    is_download: bool = False  # It has the benchmark's own layout, though test labels may have been added.
    is_one_file: bool = False  # All splits are to be cut from one file.
    others: Sequence[str] = ()  # These files lie beside the tables and might hold rows too.


def split_name(name: str) -> str:
    """Return pet's name for a split that a source calls `dev`, `val`, `eval` or `validation_matched`."""
    split, _, variant = name.lower().removesuffix("_matched").partition("_")
    split = "validation" if split in ("dev", "val", "valid", "eval") else split
    return f"{split}_{variant}" if variant else split
