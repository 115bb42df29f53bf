"""The values in a table's column of labels."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from pet.config.task import TaskConfig
from pet.data.cells import Cells, Columns
from pet.data.sources.tables import Table
from pet.data.spelling import label_key

_SEPARATORS = ["\n", ";", "|", ","]


@dataclass(frozen=True)
class Labels:
    column: str
    where: str  # Messages about the column begin with this.
    counts: Mapping[Any, int]  # Each value is counted as text, and each list as a tuple of texts.
    declared: Sequence[str] | None  # These are the classes, if the source names them.

    @property
    def rows(self) -> int:
        return sum(self.counts.values())

    @property
    def texts(self) -> list[str]:
        return [value for value in self.counts if isinstance(value, str)]

    @property
    def any_separator(self) -> str | None:
        return next((mark for mark in _SEPARATORS if any(mark in text for text in self.texts)), None)

    @property
    def clear_separator(self) -> str | None:
        """Return a separator that joins labels which also occur alone."""
        for mark in _SEPARATORS:
            alone = {label_key(text) for text in self.texts if mark not in text}
            parts = {label_key(part) for text in self.texts if mark in text for part in text.split(mark)}
            parts.discard("")
            if len(parts & alone) > len(parts) / 2:
                return mark
        return None


def labelled_cells(task: TaskConfig, table: Table) -> Iterator[tuple[Cells, Any]]:
    """Yield the rows with a text and a label. The others are refused or skipped later, and name no class."""
    columns = Columns(table, task)
    for record in table.records():
        with suppress(ValueError):
            cells = Cells(record.values, columns)
            cells.texts()
            if not record.fault and (value := cells.label()) is not None:
                yield cells, value
