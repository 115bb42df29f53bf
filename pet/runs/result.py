"""`result.json`: what a run is, and how it ended."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from pet.errors import Diverged, UserError, describe
from pet.metrics import MEAN, Scale, bounds_of, merit, scale_of
from pet.system.files import write_json

# This is the version of the whole run folder. The artifact has one of its own, because it can travel alone.
FORMAT = 1
RESULT = "result.json"

Scores = dict[str, dict[str, float]]
"""Scores go by split, and then by metric."""


class _Part(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False, defer_build=True, extra="allow")

    def changed(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


class BudgetRecord(_Part):
    asked: str
    limit: int = 0
    share_used: float
    fit: str


class Environment(_Part):
    versions: dict[str, str | None] = {}
    git_commit: str | None = None
    platform: str = ""
    device: str = "an unknown device"
    threads: int | None = None
    processes: int | None = None
    load: float | None = None


class Baseline(_Part):
    name: str
    rows: int  # The baseline was fitted to this many rows.
    metrics: Scores


class Forgetting(_Part):
    rise: float  # The loss for each token of task.retain has risen by this over the untuned model's.
    untuned_loss: float
    rows: int
    fingerprint: str  # Only runs that were measured on the same rows are compared.


class Repeat(NamedTuple):
    """A repeat tells the runs of one setting apart, and pairs them with those of another."""

    seed: int
    fold: int | None = None

    def __str__(self) -> str:
        return f"seed {self.seed}" + ("" if self.fold is None else f", fold {self.fold}")


class TaskPart(NamedTuple):
    """This is one of a run's tasks, with its share of the run's score."""

    name: str
    split: str
    metric: str
    weight: float

    def split_for(self, role: str) -> str:
        """Return the name of this task's split for a role, such as `validation.rte`."""
        return role + self.split.removeprefix("test")


class Result(_Part):
    """A result has the fields that `docs/runs.md` describes. Only those that have been set are stored."""

    format: int = FORMAT
    status: Literal["planned", "finished", "failed", "stopped"]
    identity: str = ""
    task: str
    model: str
    method: str
    seed: int
    fold: int | None = None
    metric: str = ""
    scales: dict[str, Scale] = {}
    command: list[str] = []
    epochs: float | None = None
    eval_every: int | None = None
    tune: int | None = None
    max_seeds: int | None = None
    has_size: bool = True
    head_follows_lr: bool = False
    spec: dict[str, Any] = {}
    parameters: dict[str, int] = {}
    budgets: list[BudgetRecord] = []
    memory_mb: dict[str, int] = {}  # Only a dry run has this and the next two.
    host_memory_mb: int | None = None
    provisional: bool = False
    rows: dict[str, int] = {}
    origin: dict[str, str] = {}
    truncated: dict[str, int] = {}
    lengths: dict[str, dict[str, int | float]] = {}
    classes: dict[str, dict[str, int]] = {}
    columns: list[str] = []
    skipped: int = 0
    warnings: list[str] = []
    metrics: Scores = {}
    packed: bool = False
    environment: Environment = Environment()
    signatures: dict[str, str] = {}
    fitted: list[dict[str, Any]] = []
    steps: int | None = None
    best_step: int | None = None
    resumes: int = 0
    cost: dict[str, int | float] = {}
    baselines: dict[str, Baseline] = {}
    forgetting: Forgetting | None = None
    error: str = ""
    diverged: bool = False

    def as_dict(self) -> dict[str, Any]:
        return self.model_dump(exclude_unset=True)

    def with_failure(self, error: Exception) -> Self:
        return self.changed(status="failed", error=describe(error), diverged=isinstance(error, Diverged))

    @property
    def has_ended(self) -> bool:
        """Return whether the run has no more training to do."""
        return self.status in ("finished", "stopped")

    @property
    def finished(self) -> bool:
        return self.status == "finished"

    @property
    def failed(self) -> bool:
        return self.status == "failed"

    @property
    def cut(self) -> int | None:
        """Return the step at which a tuning trial is compared with the others, or None for any other run."""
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
        """Return the metric that chose the checkpoint."""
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
        parts = []
        for own, weight in zip(tasks, weights, strict=True):
            metric = own["metric"] if self.metric == MEAN else self.metric
            parts.append(TaskPart(own["name"], f"test.{own['name']}", metric, weight / sum(weights)))
        return parts

    @property
    def test_rows(self) -> int:
        return self.rows_in("test")

    def rows_in(self, role: str) -> int:
        return sum(self.rows.get(part.split_for(role), 0) for part in self.parts)

    @property
    def bounds(self) -> tuple[float, float]:
        """Return the lowest and the highest value that the main metric can take, in points."""
        lows, highs = zip(*(bounds_of(part.metric) for part in self.parts), strict=True)
        return min(lows), max(highs)

    def scale_of(self, metric: str) -> Scale:
        return scale_of(metric, self.scales)

    def merit(self, split: str) -> tuple[float, float]:
        """Return a key that orders runs from worst to best on a split."""
        return merit(self.metrics[split], self.metric, self.scales)

    def score(self, split: str) -> float:
        """Return the main metric on a split, in points."""
        return self.metrics[split][self.metric] * self.scale_of(self.metric).points


@dataclass(frozen=True)
class Run:
    """This is what `pet.run` returns: the run's result and its folder."""

    result: dict[str, Any]  # This is as in result.json. After a dry run, its status is "planned".
    path: Path

    def __repr__(self) -> str:
        metric, metrics = self.result.get("metric"), self.result.get("metrics", {})
        scores = (
            f"{split} {metric} {metrics[split][metric]:.4f}"
            for split in ("validation", "test")
            if split in metrics
        )
        return f"<Run in {self.path}: {', '.join(scores) or self.result.get('status')}>"


def write_result(folder: Path, result: Result, name: str = RESULT) -> None:
    write_json(folder / name, result.as_dict())


def read_result(folder: Path, name: str = RESULT) -> Result | None:
    """Return the run's result, or None if the run has not ended."""
    if not (path := folder / name).is_file():
        return None
    try:
        if (values := json.loads(path.read_bytes()))["format"] > FORMAT:
            raise UserError(f"{path} has format {values['format']}, from a later pet. Upgrade pet.")
        return Result.model_validate(values)
    except OSError as error:
        raise UserError(f"{path} can't be read: {error.strerror}.") from error
    except (ValueError, KeyError, TypeError) as error:
        field = ".".join(map(str, error.errors()[0]["loc"])) if isinstance(error, ValidationError) else ""
        reason = f" ({field} is missing or not valid)" if field else ""
        raise UserError(f"{path} is damaged{reason}. Delete it to train the run again.") from error


def finished_result(folder: Path) -> Result | None:
    result = read_result(folder)
    return result if result and result.finished else None
