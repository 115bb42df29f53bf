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
    where: str  # The start of a message.
    counts: Mapping[Any, int]  # Of each value as text. A list is a tuple of texts.
    declared: Sequence[str] | None  # The classes, if the source names them.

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
        """One that joins labels which also stand alone."""
        for mark in _SEPARATORS:
            alone = {label_key(text) for text in self.texts if mark not in text}
            parts = {label_key(part) for text in self.texts if mark in text for part in text.split(mark)} - {
                ""
            }
            if len(parts & alone) > len(parts) / 2:
                return mark
        return None


def labelled_cells(task: TaskConfig, table: Table) -> Iterator[tuple[Cells, Any]]:
    """The rows with a text and a label. The others are refused or skipped later, and name no class."""
    columns = Columns(table, task)
    for record in table.records():
        with suppress(ValueError):
            cells = Cells(record.values, columns)
            cells.texts()
            if not record.fault and (value := cells.label()) is not None:
                yield cells, value
