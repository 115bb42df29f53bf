"""Writing predictions: as JSON or JSON Lines, or as a table that has the user's own columns too."""

import csv
import json
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import date, time
from io import TextIOWrapper
from itertools import chain
from pathlib import Path
from typing import IO, Any

from pet.data.spelling import column_key, is_blank
from pet.errors import UserError
from pet.formatting.spreadsheets import inert
from pet.metrics.confidence import confidence_of
from pet.shipping.decisions import likeliest
from pet.shipping.destination import SHEET, drafted
from pet.system.files import json_line
from pet.tasks import Task

Write = Callable[[Mapping[str, Any], Mapping[str, Any]], None]
"""This takes a row as the user gave it, and its prediction."""

_MOST_SHEET_ROWS = 1_048_575
_MOST_SCORE_COLUMNS = 10  # With more classes, a column for each would bury the user's own.


@contextmanager
def output_to(name: str, columns: Sequence[str], task: Task, top_k: int | None) -> Iterator[Write]:
    """Open the output. `columns` are the user's as far as they are known, and the first row may add more."""
    if name == "-":
        yield lambda _, prediction: print(json_line(prediction), end="", file=sys.stdout, flush=True)
        return
    path = Path(name).expanduser()
    suffix = path.suffix.lower()
    if suffix in (".parquet", ".gz", ".xls"):
        raise UserError(
            f"--output {path}: pet writes .jsonl, .json, .csv, .tsv, .xlsx and .txt. Name one of those."
        )
    with drafted(path) as file:
        if suffix == ".xlsx":
            with _sheet(file) as append:
                yield _TableWriter(append, columns, task, top_k)
            return
        text = TextIOWrapper(file, "utf-8", "backslashreplace", newline="", write_through=True)
        try:
            if suffix in (".csv", ".tsv"):
                table = csv.writer(text, delimiter="," if suffix == ".csv" else "\t")
                yield _TableWriter(lambda cells: table.writerow(map(inert, cells)), columns, task, top_k)
            elif suffix == ".txt":  # A scorer of translations takes them so.
                yield lambda _, line: print(*_lines(task.as_text(line)), file=text, flush=True)
            elif suffix == ".json":
                with _json_list(text) as write:
                    yield write
            else:
                yield lambda _, prediction: print(json_line(prediction), end="", file=text, flush=True)
        finally:
            text.detach()


@contextmanager
def _json_list(text: IO[str]) -> Iterator[Write]:
    """Write a list, and close it even if it is cut short, so that the predictions so far can be read."""
    begun = False

    def write(_: Mapping[str, Any], prediction: Mapping[str, Any]) -> None:
        nonlocal begun
        print("," if begun else "[", json_line(prediction), end="", file=text, flush=True)
        begun = True

    try:
        yield write
        if not begun:
            text.write("[]\n")
    finally:
        if begun:
            text.write("]\n")


class _TableWriter:
    def __init__(
        self, append: Callable[[list[Any]], Any], columns: Sequence[str], task: Task, top_k: int | None
    ) -> None:
        self._append, self._task, classes = append, task, task.scored_classes
        self._columns = list(columns)
        has_all = len(classes) <= (top_k or _MOST_SCORE_COLUMNS)
        self._classes, self._ranks = (classes, 0) if has_all else ([], top_k or 0)
        self._begun = False

    def __call__(self, given: Mapping[str, Any], prediction: Mapping[str, Any]) -> None:
        if not self._begun:
            self._begin(given)
        if lost := [name for name in given if name not in self._columns]:
            raise UserError(
                f"A later row has the column '{lost[0]}', which the first lacks. Give a file, not a pipe."
            )
        own = [
            self._task.as_text(prediction),
            *(_cell(prediction.get(key)) for key in self._task.table_columns),
            *(self._score_cells(prediction) if self._task.scored_classes else []),
        ]
        self._append([*(_cell(given.get(name)) for name in self._columns), *own])

    def _score_cells(self, prediction: Mapping[str, Any]) -> list[Any]:
        scores, confidence = prediction.get("scores", {}), prediction.get("confidence")
        if scores and confidence is None:
            confidence = confidence_of(prediction)
        ranked = [*chain(*likeliest(scores, self._ranks).items()), *[None] * 2 * self._ranks]
        cells = [confidence, *map(scores.get, self._classes), *ranked[: 2 * self._ranks]]
        return [float(f"{cell:.4g}") if isinstance(cell, float) else cell for cell in cells]

    def _begin(self, first: Mapping[str, Any]) -> None:
        self._columns, self._begun = list(dict.fromkeys([*self._columns, *first])), True
        own = ["prediction", *self._task.table_columns]
        own += ["confidence", *map("score_{}".format, self._classes)] if self._task.scored_classes else []
        own += [f"top_{rank + 1}{suffix}" for rank in range(self._ranks) for suffix in ("", "_score")]
        while {*map(column_key, own)} & {*map(column_key, self._columns)}:
            own = [f"pet_{name}" for name in own]
        self._append([*self._columns, *own])


def _lines(answer: Any) -> list[str]:
    return [] if answer is None else str(answer).splitlines()


def _cell(value: Any) -> Any:
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    if isinstance(value, str) or (isinstance(value, date | time) and getattr(value, "tzinfo", None) is None):
        return value
    # A spreadsheet keeps 15 digits of a number, and an ID may have more.
    is_number = isinstance(value, float) or (isinstance(value, int) and abs(value) < 1e15)
    return None if is_blank(value) else value if is_number else str(value)


@contextmanager
def _sheet(file: IO[bytes]) -> Iterator[Callable[[list[Any]], None]]:
    from openpyxl import Workbook
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    book, rows = Workbook(write_only=True), -1
    sheet = book.create_sheet(SHEET)

    def cell(value: Any) -> Any:
        if not isinstance(value, str):
            return value
        text = value.encode(errors="backslashreplace").decode()
        made = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub(lambda found: f"_x{ord(found[0]):04X}_", text))
        made.data_type = "s"  # openpyxl would take a leading = for a formula.
        made.quotePrefix = inert(value) != value
        return made

    def append(cells: list[Any]) -> None:
        nonlocal rows
        if (rows := rows + 1) > _MOST_SHEET_ROWS or any(
            isinstance(c, str) and len(c) > 32_767 for c in cells
        ):
            raise UserError(
                f"Row {rows:,} is beyond what a sheet or its cells can hold. Use --output FILE.csv."
            )
        sheet.append([*map(cell, cells)])

    try:
        yield append
    finally:
        book.save(file)
