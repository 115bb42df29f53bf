"""A table as plain text, for any form."""

from collections.abc import Sequence
from dataclasses import dataclass

NONE = "-"


@dataclass(frozen=True)
class ReportTable:
    title: str
    note: str
    header: Sequence[str]
    align: str  # l or r for each column
    rows: Sequence[Sequence[str]]
    marked: int | None = None  # The row that is recommended.
