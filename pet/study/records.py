"""Reading the runs under a folder. One that can't be read is named, and costs the others nothing."""

import json
import os
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, ValidationError

from pet.errors import UserError, first_line
from pet.metrics import MEAN, bounds_of, is_collapsed, merit, scale_of, totals_of
from pet.metrics.totals import jackknife
from pet.runs.folder import CONFIG, HISTORY, LOG, run_folders
from pet.runs.result import RESULT, read_result

FAULTS = (OSError, ValueError, LookupError, TypeError, AttributeError)


class _Part(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False, defer_build=True)


class BudgetRecord(_Part):
    asked: str
    share_used: float
    fit: str


class Environment(_Part):
    versions: dict[str, str | None] = {}
    device: str = "an unknown device"
    threads: int | None = None
    processes: int | None = None
    load: float | None = None


class Baseline(_Part):
    name: str
    rows: int
    metrics: dict[str, dict[str, float]]


class Repeat(NamedTuple):
    """What tells the runs of one setting apart, and pairs them with those of another."""

    seed: int
    fold: int | None = None

    def __str__(self) -> str:
        return f"seed {self.seed}" + ("" if self.fold is None else f", fold {self.fold}")


class TaskPart(NamedTuple):
    """One of a run's tasks, with its share of the run's score."""

    name: str
    split: str
    metric: str
    weight: float

    def split_for(self, role: str) -> str:
        """Such as `validation.rte`."""
        return role + self.split.removeprefix("test")


class Stored(_Part):
    """What a report reads of `result.json`. A failed run may have little of it."""

    status: Literal["finished", "failed", "stopped"]
    task: str
    model: str
    method: str
    seed: int
    fold: int | None = None
    identity: str = ""
    metric: str = ""
    error: str = ""
    diverged: bool = False
    command: list[str] = []
    epochs: float | None = None
    eval_every: int | None = None
    tune: int | None = None
    max_seeds: int | None = None
    has_size: bool = True
    head_follows_lr: bool = False
    parameters: dict[str, int] = {}
    budgets: list[BudgetRecord] = []
    rows: dict[str, int] = {}
    truncated: dict[str, int] = {}
    origin: dict[str, str] = {}
    metrics: dict[str, dict[str, float]] = {}
    baselines: dict[str, Baseline] = {}
    columns: list[str] = []
    warnings: list[str] = []
    signatures: dict[str, str] = {}
    steps: int | None = None
    best_step: int | None = None
    cost: dict[str, float] = {}
    spec: dict[str, Any] = {}
    environment: Environment = Environment()

    @property
    def finished(self) -> bool:
        return self.status == "finished"

    @property
    def failed(self) -> bool:
        return self.status == "failed"

    @property
    def cut(self) -> int | None:
        """The step at which a tuning trial is compared with the others. None for any other run."""
        cut = self.spec.get("train", {}).get("cut")
        return None if cut is None else int(cut)

    @property
    def is_trial(self) -> bool:
        return self.cut is not None

    @property
    def lr(self) -> float:
        return float(self.spec.get("optimizer", {}).get("lr", 0))

    @property
    def watched(self) -> str:
        """The metric that chose the checkpoint."""
        return "loss" if self.spec.get("train", {}).get("select") == "loss" else self.metric

    @property
    def repeat(self) -> Repeat:
        return Repeat(self.seed, self.fold)

    @property
    def folds(self) -> int | None:
        return None if self.fold is None else int(self.spec["data"]["folds"])

    @property
    def parts(self) -> list[TaskPart]:
        task = self.spec.get("task", {})
        if not (tasks := task.get("tasks")):
            return [TaskPart(self.task, "test", self.metric, 1.0)]
        weights = task["weights"] or [1] * len(tasks)
        return [
            TaskPart(
                own["name"],
                f"test.{own['name']}",
                own["metric"] if self.metric == MEAN else self.metric,
                weight / sum(weights),
            )
            for own, weight in zip(tasks, weights, strict=True)
        ]

    @property
    def test_rows(self) -> int:
        return self.rows_in("test")

    def rows_in(self, role: str) -> int:
        return sum(self.rows.get(part.split_for(role), 0) for part in self.parts)

    @property
    def bounds(self) -> tuple[float, float]:
        """Of the main metric, in points."""
        lows, highs = zip(*(bounds_of(part.metric) for part in self.parts), strict=True)
        return min(lows), max(highs)

    def score(self, split: str) -> float:
        """The main metric, in points."""
        return self.metrics[split][self.metric] * scale_of(self.metric).points


class Validation(NamedTuple):
    step: int
    score: float  # The watched metric, in points.
    loss: float
    collapsed: bool  # Only a trial records this.


@dataclass(frozen=True, eq=False)
class Scored:
    """What the predictions for one set of rows show."""

    # Of each row on the score, in points. It is empty where the predictions don't give the recorded score.
    influence: NDArray[np.float32] = field(default_factory=lambda: np.zeros(0, np.float32))
    groups: NDArray[np.intp] | None = None  # Of each row, from 0. None if no two rows share one.
    collapsed: bool = False
    cut_off: int = 0


@dataclass(frozen=True, eq=False)
class RunRecord:
    folder: Path
    result: Stored
    test: Scored = Scored()

    def on(self, split: Literal["validation", "test"]) -> Scored:
        return self.test if split == "test" else self._validation

    @cached_property
    def _validation(self) -> Scored:
        """Only a sweep reads these, so a report does not depend on them."""
        with suppress(UserError):
            return _scored(self.folder, self.result, "validation")
        return Scored()

    @cached_property
    def curve(self) -> NDArray[np.float64] | None:
        """[validations, 2]: the step, and `watched` in points. None if the history is damaged."""
        try:
            return np.array([(each.step, each.score) for each in self._validations()], float).reshape(-1, 2)
        except FAULTS:
            return None

    @cached_property
    def at_cut(self) -> Validation | None:
        """A trial's last validation. None if it has failed."""
        with suppress(*FAULTS):
            return None if self.result.failed else self._validations()[-1]
        return None

    def _validations(self) -> list[Validation]:
        key, points = f"validation/{self.result.watched}", scale_of(self.result.watched).points
        return [
            Validation(
                line["step"],
                line[key] * points,
                float(line.get("validation/loss", 0)),
                bool(line.get("validation/collapsed")),
            )
            for line in _lines(self.folder / HISTORY)
            if key in line
        ]


def read_records(root: Path) -> tuple[list[RunRecord], dict[Path, str]]:
    """The runs, and for each folder that was skipped the reason."""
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
    if (values := read_result(folder)) is None:
        raise UserError("It is unfinished: still running, or interrupted. The command that began it ends it.")
    try:
        result = Stored.model_validate(values)
        if not np.isfinite(result.lr + (result.cut or 0)):
            raise ValueError("its rate or its cut is no number")
        if not result.parts or (result.folds or 2) < 2:
            raise ValueError("its folds are no count")
        if not (result.finished or result.failed or result.is_trial):
            raise ValueError("it has stopped, and is no tuning trial")
        if not result.finished:
            return RunRecord(folder, result)
        for split in ("validation", "test"):
            merit(result.metrics[split], result.metric)
            if scale_of(result.metric).relative and result.metrics[split][result.metric] <= 0:
                raise ValueError(f"its {result.metric} is not above 0")
        if result.parameters["trainable"] < 0 or result.parameters["backbone"] <= 0:
            raise ValueError("its sizes are no counts")
    except FAULTS as error:
        raise _damaged(RESULT, error) from error
    return RunRecord(folder, result, _scored(folder, result, "test"))


def read_predictions(folder: Path, split: str) -> list[dict[str, Any]]:
    return _lines(folder / "predictions" / f"{split}.jsonl")


def _scored(folder: Path, result: Stored, role: str) -> Scored:
    influences, agrees, collapsed, cut_off = [], True, True, 0
    keys: list[tuple[str, int]] = []
    for part in result.parts:
        split = part.split_for(role)
        try:
            rows = read_predictions(folder, split)
            if len(rows) != result.rows.get(split, len(rows)):
                raise ValueError(f"it has {len(rows):,} of {result.rows[split]:,} rows")
            value, influence = jackknife(totals_of(part.metric, rows[0]), rows)
            # A task may have a loss that is no function of prediction rows.
            recorded = result.metrics[split][part.metric]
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
    slope = scale_of(result.metric).slope(result.metrics[role][result.metric])
    influence = (np.concatenate(influences) * len(keys) * slope).astype(np.float32)
    numbers = {key: number for number, key in enumerate(dict.fromkeys(keys))}
    groups = np.array([*map(numbers.__getitem__, keys)]) if len(numbers) < len(keys) else None
    return Scored(influence if agrees else influence[:0], groups, collapsed, cut_off)


def _groups(folder: Path, split: str, rows: int) -> list[int]:
    path = folder / "groups" / f"{split}.jsonl"
    try:
        groups = [*map(int, _lines(path))] if path.exists() else [*range(rows)]
        if len(groups) != rows:
            raise ValueError(f"it has {len(groups):,} of {rows:,} rows")
    except FAULTS as error:
        raise _damaged(f"groups/{split}.jsonl", error) from error
    return groups


def _lines(path: Path) -> list[Any]:
    """Parsed as one array, which is several times faster than line by line."""
    return json.loads(b"[" + b",".join(line for line in path.read_bytes().splitlines() if line) + b"]")


def _damaged(file: str, error: Exception) -> UserError:
    if isinstance(error, ValidationError):
        reason = f"{'.'.join(map(str, error.errors()[0]['loc']))} is missing or not valid"
    elif isinstance(error, OSError):
        reason = error.strerror or first_line(error)
    elif isinstance(error, json.JSONDecodeError):
        reason = "not valid JSON"
    else:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else first_line(error)
    return UserError(f"{file} is damaged ({reason}). Delete the folder, and run its command again.")
