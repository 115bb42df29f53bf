"""Rows: what records become, whichever source they came from and however it spells them."""

import json
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple, Protocol, Self

from pet.config.task import TaskConfig
from pet.data.cells import Ambiguous, Cells, Columns, MissingColumn
from pet.data.sources.tables import Record, Table
from pet.data.spelling import is_blank, label_key
from pet.data.times import WrittenTime, written_time
from pet.errors import UserError
from pet.formatting.wording import counted


class Row(NamedTuple):
    inputs: dict[str, Any]  # The kind of task names these. Most have `text`, and some `text_pair`.
    label: Any = None  # This is None where the label is hidden.
    group: str | None = None
    index: int = 0  # type: ignore[assignment]  # It counts from 0, within the uncapped split.

    @classmethod
    def of(cls, text: str, text_pair: str | None = None, **others: Any) -> Self:
        return cls({"text": text, **({} if text_pair is None else {"text_pair": text_pair}), **others})

    @property
    def text(self) -> str:
        """Return the first input, as JSON if it is not a text."""
        first = next(iter(self.inputs.values()))
        return first if isinstance(first, str) else json.dumps(first, ensure_ascii=False)

    @property
    def text_pair(self) -> str | None:
        return self.inputs.get("text_pair")

    @property
    def texts(self) -> list[str]:
        """Return all its texts, by which copies of a row are found."""
        others = (value for value in self._others().values() if isinstance(value, str))
        return [self.text, self.text_pair or "", *self.inputs.get("choices", ()), *others]

    def content(self) -> list[Any]:
        """Return what a fingerprint covers. Stored runs have those, so this layout must never change."""
        rare = [self.inputs.get("choices", ()), self.inputs.get("spans", ()), self.group]
        usual = [self.index, self.text, self.text_pair, self.label, *(rare if any(rare) else ())]
        return [*usual, others] if (others := self._others()) else usual

    def _others(self) -> dict[str, Any]:
        later = islice(self.inputs.items(), 1, None)
        return {name: value for name, value in later if name not in ("text_pair", "choices", "spans")}


class Reading(Protocol):
    """This is what reading and splitting need to know about a kind of task."""

    config: TaskConfig

    def read_inputs(self, cells: Cells) -> Row: ...

    def find_label(self, cells: Cells) -> Any: ...

    def read_label(self, value: Any) -> Any: ...

    def strata(self, labels: Sequence[Any]) -> Sequence[Hashable]: ...

    def classes_of(self, label: Any) -> Sequence[str]: ...


@dataclass
class Tally:
    """A tally records what was skipped or repaired while a table was read."""

    skipped: int = 0
    times: list[WrittenTime] = field(default_factory=list)  # Under task.time, each training row has one.
    _first_skipped: str = ""
    _remarks: Counter[str] = field(default_factory=Counter)
    _first_places: dict[str, str] = field(default_factory=dict)

    def skip(self, where: str, fault: object) -> None:
        self.skipped += 1
        self._first_skipped = self._first_skipped or f"{where}: {str(fault).partition('. ')[0].rstrip('.')}"

    def note(self, where: str, remarks: list[str]) -> None:
        while remarks:
            remark = remarks.pop()
            self._remarks[remark] += 1
            self._first_places.setdefault(remark, where)

    def warnings(self) -> list[str]:
        found = []
        for remark, rows in self._remarks.items():
            found.append(f"{remark} ({counted(rows, 'row')}, first at {self._first_places[remark]}).")
        if self.skipped:
            found.append(f"Skipped {counted(self.skipped, 'row')}, first at {self._first_skipped}.")
        return found


def read_rows(table: Table, task: Reading, tally: Tally, skip_invalid: bool, is_train: bool) -> Iterator[Row]:
    """Yield a labelled row for each record. Only train must have the column of groups."""
    columns, index = Columns(table, task.config), 0
    for where, values, fault in table.records():
        try:
            if fault:
                raise ValueError(fault)
            row = _labelled(cells := Cells(values, columns), task, is_train)
            if is_train and (column := task.config.time):
                tally.times.append(written_time(cells.value(column, "task.time"), column))
        except Ambiguous as error:
            raise UserError(f"{where}: {error}") from None
        except ValueError as error:
            if not skip_invalid:
                is_gap = index > 0 or not isinstance(error, MissingColumn)
                hint = " data.skip_invalid=true skips such rows." if is_gap else ""
                raise UserError(f"{where}: {error}{hint}") from None
            tally.skip(where, error)
            continue
        tally.note(where, columns.remarks)
        yield row._replace(index=index)
        index += 1
    if not index and tally.skipped:
        raise UserError(f"{table.name} has no row that can be used. {tally.warnings()[-1]}")
    if not index:
        raise UserError(f"{table.name} has no rows. Restore the file, or download it again.")


def unlabelled_rows(table: Table, task: Reading) -> Iterator[Row]:
    """Yield the rows for a submission, each indexed by the source's own `idx` if it has one."""
    columns = Columns(table, task.config)
    for index, record in enumerate(table.records()):
        row, _ = new_row(record, columns, task)
        yield row._replace(index=idx if type(idx := record.values.get("idx")) is int else index, label=None)


def new_row(record: Record, columns: Columns, task: Reading) -> tuple[Row, str | None]:
    """Return a row to predict for, which needs no label, and what is wrong with any label that it has."""
    cells = Cells(record.values, columns)
    try:
        if record.fault:
            raise ValueError(record.fault)
        row = task.read_inputs(cells)
    except ValueError as error:
        raise UserError(f"{record.where}: {error}") from None
    try:
        value = task.find_label(cells)
        return row._replace(label=None if value is None else task.read_label(value)), None
    except ValueError as error:
        return row, None if isinstance(error, MissingColumn) else str(error)


def hides_labels(table: Table, task: Reading) -> bool:
    """Return whether there are records and none has a label: the column is missing, or all the hub's -1."""
    columns, found = Columns(table, task.config), False
    for record in table.records():
        found = True
        try:
            if record.fault or task.find_label(Cells(record.values, columns)) not in (None, []):
                return False
        except ValueError as error:
            if not isinstance(error, MissingColumn):
                return False
    return found


def _labelled(cells: Cells, task: Reading, is_train: bool) -> Row:
    row = task.read_inputs(cells)
    if (value := task.find_label(cells)) is None:
        raise ValueError("the label is empty or hidden. Give the row a label, or remove it.")
    row = row._replace(label=task.read_label(value))
    if (column := task.config.group) and (is_train or cells.find(column)):
        group = cells.value(column, "task.group")
        return row._replace(group=row.group if is_blank(group) else label_key(group))
    return row
