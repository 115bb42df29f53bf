"""The rows that a trained model is given: from Python, from a file or a pipe, or from its own task."""

import os
import shutil
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from io import BytesIO
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from pet.config.schema import DataConfig
from pet.config.stored import read_literal
from pet.config.task import TaskConfig, column_names
from pet.data.cells import Columns
from pet.data.copies import copy_key
from pet.data.dataset import Dataset
from pet.data.rows import Row, Tally, new_row
from pet.data.sources.finding import folder_tables
from pet.data.sources.formats import FORMATS, Dialect, open_table, parallel
from pet.data.sources.formats.dialect import tagged_columns
from pet.data.sources.formats.json_text import is_row, line_records
from pet.data.sources.formats.text import LONGEST_LINE, decoded
from pet.data.sources.tables import Record, Table
from pet.data.spelling import is_chat, quoted
from pet.errors import UserError, first_line
from pet.shipping.opening import OpenedRun
from pet.system.logs import log
from pet.tasks import Task, read_task_data


def python_table(rows: Iterable[Any]) -> Table:
    """Read rows that are each a mapping from columns to values, a text, a pair of texts, or a chat."""
    if isinstance(rows, str | Mapping):
        raise UserError("rows must be a list of rows. For a single one, write [row].")
    if hasattr(rows, "iloc") and hasattr(rows, "columns"):  # A data frame iterates over its columns.
        rows = rows.to_dict("records")  # type: ignore[attr-defined]

    def records() -> Iterator[Record]:
        for number, row in enumerate(rows):
            if isinstance(row, str) or is_chat(row):
                row = {"text": row}
            elif isinstance(row, tuple | list) and len(row) == 2:
                row = {"text": row[0], "text_pair": row[1]}
            elif not isinstance(row, Mapping):
                raise UserError(f"rows[{number}] must be a dict, a text or a pair of texts, not {row!r:.40}.")
            yield Record(f"rows[{number}]", row)

    return Table("rows", records, once=True)


def dialect_for(kind: Task, need_labels: bool) -> Dialect:
    """Describe a new file, which may have been saved in another way than those that the run had."""
    task, labels = kind.config, column_names(kind.config.label)[:1] if need_labels else ()
    plain = ["text", *(["text_pair"] if task.text_pair else []), *("label" for _ in labels)]
    expected = dict.fromkeys([*column_names(task.text), *column_names(task.text_pair), *labels, *plain])
    dialect = Dialect(expected=[*expected], plain=plain, generates=bool(kind.plain_columns), new=True)
    return replace(dialect, tagged=tagged_columns(task))


@contextmanager
def table_in(file: str, dialect: Dialect) -> Iterator[Table]:
    """Open a table. JSON Lines from a pipe are read as they come, and any other format once it is whole."""
    path = Path(file).expanduser()
    if file == "-" and sys.stdin.isatty():
        raise UserError("There are no rows to read. Name a file, or pipe one in.")
    if file != "-" and not path.exists():
        raise UserError(
            f"There is no file {path}. Name one ({FORMATS}, or plain text), or - for standard input."
        )
    if file != "-" and path.is_dir():
        tables = folder_tables(path, dialect)
        if len(tables) > 1 and "test" not in tables:
            raise UserError(f"{path} has the splits {quoted(tables)}. Name the file or the folder of one.")
        yield tables.get("test") or next(iter(tables.values()))
    elif file != "-" and path.is_file():
        yield open_table(path, dialect)
    else:
        name = "standard input" if file == "-" else file
        pipe = sys.stdin.buffer if file == "-" else path.open("rb")
        if is_row(first := pipe.readline(LONGEST_LINE), dialect.expected) and not dialect.encoding:
            lines = chain(decoded(BytesIO(first), name), decoded(pipe, name, first=2))
            yield Table(name, lambda: line_records(lines, name), once=True)
            return
        with TemporaryDirectory() as folder:
            with (copy := Path(folder, "rows")).open("wb") as spool:
                spool.write(first)
                shutil.copyfileobj(pipe, spool)
            yield open_table(copy, dialect, name)


def parallel_table(texts: str, labels: str, dialect: Dialect) -> Table:
    return parallel.table(
        [Path(name).expanduser() for name in (texts, labels)], ["text", "label"], dialect.encoding
    )


def new_rows(
    table: Table, task: Task, need_labels: bool, skip_invalid: bool = False, warn: bool = True
) -> Iterator[tuple[Record, Row | None]]:
    """Yield each record with its row, or with None if it is skipped."""
    columns, tally, warned = Columns(table, task.config, new=True), Tally(), not warn
    for index, record in enumerate(table.records()):
        try:
            row, fault = new_row(record, columns, task)
            if need_labels and row.label is None:
                raise UserError(
                    f"{record.where}: {fault or 'the row has no label. Give it one, or use predict.'}"
                )
        except UserError as error:
            if not skip_invalid:
                raise
            tally.skip(record.where, str(error).removeprefix(f"{record.where}: "))
            yield record, None
            continue
        tally.note(record.where, columns.remarks)
        if fault and not warned:
            log.warning(f"{record.where}: {fault} Such rows are predicted, with null as their label.")
            warned = True
        yield record, row._replace(index=index)
    for warning in [*table.notes, *tally.warnings()] if warn else []:
        log.warning(warning)


def unseen(rows: Iterable[Row], run: OpenedRun) -> Iterator[Row]:
    """Leave out and count the rows that the run was trained on, which would flatter its score."""
    seen, total, left_out = {*run.artifact.seen("own", "earlier").tolist()}, 0, 0
    for row in rows:
        total += 1
        if copy_key(row) in seen:
            left_out += 1
        else:
            yield row
    found = f"The run was trained on {left_out:,} of these {total:,} rows"
    if left_out and left_out == total:
        raise UserError(
            f"{found}. Give new ones, or score its training rows with `pet evaluate RUN --split train`."
        )
    if left_out:
        log.warning(f"{found}. Those are left out of the score.")


def own_dataset(run: OpenedRun, data_dir: str | None) -> Dataset:
    """Read the run's splits from their source, since a run stores few of their texts."""
    hint = "Give the task's data folder with --data-dir, or a file of labelled rows."
    if run.result is None:
        raise UserError(
            f"{run.path} has no result.json to say which rows it had. Give a file of labelled rows."
        )
    spec, task = run.result.spec["data"], run.tasks.config
    if data_dir is None:
        recorded = read_literal(run.path / "config.yaml", "data.dir")
        here = isinstance(recorded, str) and Path(recorded).is_dir()
        data_dir = recorded if here else os.environ.get("PET_DATA_DIR")
    else:
        task = task.with_parts([_moved(part, Path(data_dir)) for part in task.parts])
    sizes = {key: spec.get(key) for key in ("max_length", "max_train_rows", "max_eval_rows", "folds", "fold")}
    # Whatever is skipped, the fingerprints tell whether the rows are the same.
    data = DataConfig(data_dir, None, **sizes, drop=spec.get("drop", 0), skip_invalid=True)
    try:
        task_data = read_task_data(task, data)
    except UserError as error:
        reason = first_line(error).partition(". ")[0]
        raise UserError(f"The run's rows can't be read. {reason}. {hint}") from error
    if len(seen := run.artifact.seen("earlier")):
        task_data = task_data.without_seen(seen, data)
    _, dataset = task_data.of_run(data, run.result.seed)
    if changed := [name for name, value in task_data.fingerprints.items() if spec["rows"].get(name) != value]:
        raise UserError(f"The {changed[0]} rows in {dataset.source} are not those that the run had. {hint}")
    return dataset


def _moved(task: TaskConfig, folder: Path) -> TaskConfig:
    """Point the task at the user's own files in this folder, if it has them."""
    return task.with_places(
        lambda place: str(there) if (there := folder / Path(place).name).exists() else place
    )
