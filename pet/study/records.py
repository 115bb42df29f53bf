"""Reading the runs under a folder. One that can't be read is named, and costs the others nothing."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, ValidationError

from pet.errors import UserError, first_line
from pet.metrics import MEAN, merit, scale_of, totals_of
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


class Stored(_Part):
    """What a report reads of `result.json`. A failed run may have little of it."""

    status: Literal["finished", "failed"]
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
    head_follows_lr: bool = False
    parameters: dict[str, int] = {}
    budgets: list[BudgetRecord] = []
    rows: dict[str, int] = {}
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
        return sum(self.rows.get(part.split, 0) for part in self.parts)

    def score(self, split: str) -> float:
        """The main metric, in points."""
        return self.metrics[split][self.metric] * scale_of(self.metric).points


@dataclass(frozen=True, eq=False)
class Record:
    folder: Path
    result: Stored
    # Of each test row on the score, in points. None where the predictions don't give the recorded score.
    influence: NDArray[np.float32] | None = None
    collapsed: bool = False
    curve: NDArray[np.float64] | None = None  # [validations, 2]: the step, and `watched` in points


def read_records(root: Path) -> tuple[list[Record], dict[Path, str]]:
    """The runs, and for each folder that was skipped the reason."""
    records, skipped = [], {}
    for folder in run_folders(root, _is_run):
        try:
            records.append(_record(folder))
        except UserError as error:
            skipped[folder] = str(error).removeprefix(f"{folder}{os.sep}")
    return records, skipped


def _is_run(files: set[str]) -> bool:
    return RESULT in files or {CONFIG, LOG} <= files or HISTORY in files


def _record(folder: Path) -> Record:
    if (values := read_result(folder)) is None:
        raise UserError("It is unfinished: still running, or interrupted. The command that began it ends it.")
    try:
        result = Stored.model_validate(values)
        if not np.isfinite(result.lr):
            raise ValueError("its rate is no number")
        if not result.parts or (result.folds or 2) < 2:
            raise ValueError("its folds are no count")
        if not result.finished:
            return Record(folder, result)
        for split in ("validation", "test"):
            merit(result.metrics[split], result.metric)
            if scale_of(result.metric).relative and result.metrics[split][result.metric] <= 0:
                raise ValueError(f"its {result.metric} is not above 0")
        if result.parameters["trainable"] < 0 or result.parameters["backbone"] <= 0:
            raise ValueError("its sizes are no counts")
    except FAULTS as error:
        raise _damaged(RESULT, error) from error
    return _with_predictions(folder, result)


def read_predictions(folder: Path, split: str) -> list[dict[str, Any]]:
    return _lines(folder / "predictions" / f"{split}.jsonl")


def _with_predictions(folder: Path, result: Stored) -> Record:
    influences, agrees, collapsed = [], True, True
    for part in result.parts:
        try:
            rows = read_predictions(folder, part.split)
            if len(rows) != result.rows.get(part.split, len(rows)):
                raise ValueError(f"it has {len(rows):,} of {result.rows[part.split]:,} rows")
            value, influence = jackknife(totals_of(part.metric, rows[0]), rows)
            # A task may have a loss that is no function of prediction rows.
            agrees &= abs(value - result.metrics[part.split][part.metric]) <= 1e-3 * max(1, abs(value))
            answers, labels = ({str(row[key]) for row in rows} for key in ("prediction", "label"))
        except FAULTS as error:
            raise _damaged(f"predictions/{part.split}.jsonl", error) from error
        collapsed &= len(answers) == 1 < len(labels) and rows[0]["prediction"] is not None
        influences.append(influence * part.weight / len(rows))
    # The score varies as the mean over the rows of all tasks does.
    slope = scale_of(result.metric).slope(result.metrics["test"][result.metric])
    influence = np.concatenate(influences) * sum(map(len, influences)) * slope
    return Record(
        folder,
        result,
        influence.astype(np.float32) if agrees else None,
        collapsed,
        _curve(folder, result.watched),
    )


def _curve(folder: Path, metric: str) -> NDArray[np.float64] | None:
    key, points = f"validation/{metric}", scale_of(metric).points
    try:
        lines = [line for line in _lines(folder / HISTORY) if key in line]
        return np.array([(line["step"], line[key] * points) for line in lines], dtype=float).reshape(-1, 2)
    except FAULTS:
        return None


def _lines(path: Path) -> list[dict[str, Any]]:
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
