"""The rows that a trained model is given: from Python, from a file, or from its own task."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from pet.config.compose import read_literal
from pet.config.schema import DataConfig
from pet.data.dataset import load_dataset, thinned
from pet.data.rows import Row, new_row
from pet.data.source import Record
from pet.errors import UserError, did_you_mean, first_line
from pet.logs import log
from pet.shipping.opening import OpenedRun
from pet.tasks import Task


def python_records(rows: Iterable[Any]) -> Iterator[Record]:
    """Each row is a mapping from columns to values, a text, or a pair of texts."""
    if isinstance(rows, str | Mapping):
        raise UserError("rows must be a list of rows. For a single one, write [row].")
    if hasattr(rows, "iloc") and hasattr(rows, "columns"):  # A data frame, which iterates over its columns.
        rows = rows.to_dict("records")  # type: ignore[attr-defined]
    for number, row in enumerate(rows):
        if isinstance(row, str):
            row = {"text": row}
        elif isinstance(row, tuple | list) and len(row) == 2:
            row = {"text": row[0], "text_pair": row[1]}
        elif not isinstance(row, Mapping):
            raise UserError(f"rows[{number}] must be a dict, a text or a pair of texts, not {row!r:.40}.")
        yield f"rows[{number}]", row


def new_rows(records: Iterable[Record], task: Task, need_labels: bool, warn: bool = True) -> Iterator[Row]:
    for index, record in enumerate(records):
        row, fault = new_row(index, record, task.config, task.read_label)
        if need_labels and row.label is None:
            raise UserError(f"{record[0]}: {fault or 'the row has no label. Give it one, or use predict.'}")
        if fault and warn:
            log.warning(f"{record[0]}: {fault} Such rows are predicted, with null as their label.")
            warn = False
        yield row


def own_rows(run: OpenedRun, split: str, data_dir: str | None) -> Sequence[Row]:
    """One of the splits that the run had. A run stores no texts, so they are read from their source again."""
    cure = "Give the task's data folder with --data-dir, or a file of labelled rows."
    if run.result is None:
        raise UserError(
            f"{run.path} has no result.json to say which rows it had. Give a file of labelled rows."
        )
    spec = run.result["spec"]["data"]
    if split not in spec["rows"]:
        raise UserError(
            f"The run has no split '{split}'.{did_you_mean(split, spec['rows'])} It has "
            f"{', '.join(spec['rows'])}."
        )
    if data_dir is None:
        recorded = read_literal(run.path / "config.yaml", "data.dir")
        here = isinstance(recorded, str) and Path(recorded).is_dir()
        data_dir = recorded if here else os.environ.get("PET_DATA_DIR")
    data = DataConfig(
        data_dir, None, spec["max_length"], spec["max_train_rows"], spec["max_eval_rows"], drop=0
    )
    try:
        dataset = load_dataset(run.task.config, run.task, data, submission=False)
    except UserError as error:
        reason = first_line(error).partition(". ")[0]
        raise UserError(f"The run's {split} rows can't be read. {reason}. {cure}") from error
    if dataset.splits[split].fingerprint != spec["rows"][split]:
        raise UserError(f"The {split} rows in {dataset.source} are not those that the run had. {cure}")
    return thinned(dataset, spec.get("drop", 0), run.result["seed"]).splits[split].rows
