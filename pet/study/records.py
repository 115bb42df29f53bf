"""Reading the runs under a folder. A run that can't be read is named and skipped."""

import json
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from pet.errors import UserError, first_line
from pet.metrics import is_collapsed, totals_of
from pet.metrics.own import is_own
from pet.metrics.totals import jackknife
from pet.runs.folder import CONFIG, HISTORY, LOG, run_folders
from pet.runs.result import RESULT, Result, read_result

T = TypeVar("T")

FAULTS = (OSError, ValueError, LookupError, TypeError, AttributeError)


class Validation(NamedTuple):
    step: int
    score: float  # This is the watched metric, in points.
    loss: float
    collapsed: bool  # All rows have got the same answer.


@dataclass(frozen=True, eq=False)
class Scored:
    """This holds what the predictions for one set of rows show."""

    # This is each row's effect on the score, in points. It is empty if the predictions give another score.
    influence: NDArray[np.float32] = field(default_factory=lambda: np.zeros(0, np.float32))
    groups: NDArray[np.intp] | None = None  # Groups count from 0. None means that no two rows share one.
    collapsed: bool = False
    cut_off: int = 0


@dataclass(frozen=True, eq=False)
class RunRecord:
    folder: Path
    result: Result
    test: Scored = Scored()

    def on(self, split: Literal["validation", "test"]) -> Scored:
        return self.test if split == "test" else self._validation

    @cached_property
    def _validation(self) -> Scored:
        """Read these on demand. Only a sweep needs them, so a report does not depend on them."""
        with suppress(UserError):
            return _scored(self.folder, self.result, "validation")
        return Scored()

    @cached_property
    def curve(self) -> NDArray[np.float64] | None:
        """Return [validations, 2]: the step, and `watched` in points. None means a damaged history."""
        try:
            return np.array([(each.step, each.score) for each in self._validations()], float).reshape(-1, 2)
        except FAULTS:
            return None

    @cached_property
    def last_validation(self) -> Validation | None:
        """Return the last validation, which in a trial is at its cut, or None if the run has failed."""
        with suppress(*FAULTS):
            return None if self.result.failed else self._validations()[-1]
        return None

    def _validations(self) -> list[Validation]:
        key, points = f"validation/{self.result.watched}", self.result.scale_of(self.result.watched).points
        found = []
        for line in _lines(self.folder / HISTORY):
            if key in line:
                loss, collapsed = line.get("validation/loss", 0), line.get("validation/collapsed")
                found.append(Validation(line["step"], line[key] * points, float(loss), bool(collapsed)))
        return found


def read_records(root: Path) -> tuple[list[RunRecord], dict[Path, str]]:
    """Return the runs under `root`, and the reason for each folder that was skipped."""
    records, skipped = [], {}
    for folder in run_folders(root, _is_run):
        try:
            records.append(read_record(folder))
        except UserError as error:
            skipped[folder] = str(error).removeprefix(f"{folder}{os.sep}")
    return records, skipped


def _is_run(files: set[str]) -> bool:
    return RESULT in files or {CONFIG, LOG} <= files or HISTORY in files


def read_record(folder: Path) -> RunRecord:
    if (result := read_result(folder)) is None:
        raise UserError("It is unfinished. If it is not still running, run its command again to finish it.")
    try:
        if not np.isfinite(result.lr + (result.cut or 0)):
            raise ValueError("its learning rate or its cut is not a number")
        if not result.parts or (result.folds or 2) < 2:
            raise ValueError("it has no task, or fewer than two folds")
        if not (result.finished or result.failed or result.is_trial):
            raise ValueError("it has stopped, but is not a tuning trial")
        if not result.finished:
            return RunRecord(folder, result)
        for split in ("validation", "test"):
            result.merit(split)
            if result.scale_of(result.metric).relative and result.metrics[split][result.metric] <= 0:
                raise ValueError(f"its {result.metric} is not above 0")
        if result.parameters["trainable"] < 0 or result.parameters["backbone"] <= 0:
            raise ValueError("its parameter counts are not valid")
    except FAULTS as error:
        raise _damaged(RESULT, error) from error
    return RunRecord(folder, result, _scored(folder, result, "test"))


def read_predictions(folder: Path, split: str) -> list[dict[str, Any]]:
    return _lines(folder / "predictions" / f"{split}.jsonl")


def _scored(folder: Path, result: Result, role: str) -> Scored:
    influences, agrees, collapsed, cut_off = [], True, True, 0
    keys: list[tuple[str, int]] = []
    for part in result.parts:
        split = part.split_for(role)
        try:
            rows = read_predictions(folder, split)
            if len(rows) != result.rows.get(split, len(rows)):
                raise ValueError(f"it has {len(rows):,} of {result.rows[split]:,} rows")
            # A task may have a loss that is no function of prediction rows.
            recorded = result.metrics[split][part.metric]
            if is_own(part.metric):
                value, influence = recorded, np.array(_by_row(folder, "influence", split, len(rows), float))
            else:
                value, influence = jackknife(totals_of(part.metric, rows[0]), rows)
            # In 0.1.0, a class that was only predicted counted as a zero in macro-F1.
            is_earlier = part.metric == "macro_f1" and recorded < value
            agrees &= is_earlier or abs(value - recorded) <= 1e-3 * max(1, abs(value))
            collapsed &= is_collapsed(rows)
        except FAULTS as error:
            raise _damaged(f"predictions/{split}.jsonl", error) from error
        cut_off += sum("cut_off" in row for row in rows)
        keys += [(split, group) for group in _groups(folder, split, len(rows))]
        influences.append((influence - influence.mean()) * part.weight / len(rows))
    # The score varies as the mean over the rows of all tasks does.
    slope = result.scale_of(result.metric).slope(result.metrics[role][result.metric])
    influence = (np.concatenate(influences) * len(keys) * slope).astype(np.float32)
    numbers = {key: number for number, key in enumerate(dict.fromkeys(keys))}
    groups = np.array([*map(numbers.__getitem__, keys)]) if len(numbers) < len(keys) else None
    return Scored(influence if agrees else influence[:0], groups, collapsed, cut_off)


def _groups(folder: Path, split: str, rows: int) -> list[int]:
    is_grouped = (folder / "groups" / f"{split}.jsonl").exists()
    return _by_row(folder, "groups", split, rows, int) if is_grouped else [*range(rows)]


def _by_row(folder: Path, part: str, split: str, rows: int, kind: Callable[[Any], T]) -> list[T]:
    try:
        if len(values := [*map(kind, _lines(folder / part / f"{split}.jsonl"))]) != rows:
            raise ValueError(f"it has {len(values):,} of {rows:,} rows")
    except FAULTS as error:
        raise _damaged(f"{part}/{split}.jsonl", error) from error
    return values


def _lines(path: Path) -> list[Any]:
    """Parse a JSONL file as one array, which is several times faster than line by line."""
    return json.loads(b"[" + b",".join(line for line in path.read_bytes().splitlines() if line) + b"]")


def _damaged(file: str, error: Exception) -> UserError:
    if isinstance(error, OSError):
        reason = error.strerror or first_line(error)
    elif isinstance(error, json.JSONDecodeError):
        reason = "not valid JSON"
    else:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else first_line(error)
    return UserError(f"{file} is damaged ({reason}). Delete the folder, and run its command again.")
