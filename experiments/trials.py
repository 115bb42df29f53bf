"""Short runs whose validation scores are kept in a table, so that a study can stop and go on later."""

import csv
import os
from collections.abc import Callable, Iterable, Sequence
from math import inf
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import pet
from pet.runs.folder import read_history

RECORD = Path(__file__).with_name("defaults") / "runs.csv"
_BANKING = "task=custom task.train={data}/banking77/train.csv task.test={data}/banking77/test.csv"
_TASKS = {
    "banking77": _BANKING,
    "multi30k": "task=multi30k task.kind=causal task.metric=perplexity task.metrics=[]",
}


class Trial(NamedTuple):
    model: str
    task: str
    keys: str


class Scores(NamedTuple):
    """These are validation scores in points, or perplexities. A run that diverges scores 0, or infinity."""

    probe: float | None
    best: float
    last: float


def scores_of(trial: Trial) -> Scores:
    return Scores(*recorded(RECORD, trial, lambda: _run(trial)))


def recorded(path: Path, key: Sequence[str], measure: Callable[[], Iterable[float | None]]) -> list[Any]:
    """Return the numbers in the table's row for `key`, after measuring them if there is no such row."""
    for row in csv.reader(path.read_text().splitlines()):
        if row[: len(key)] == [*key]:
            return [float(cell) if cell else None for cell in row[len(key) :]]
    numbers = [*measure()]
    with path.open("a", newline="") as file:
        csv.writer(file, lineterminator="\n").writerow([*key, *numbers])
    return numbers


def run_on_one_core(*keys: str, folder: str) -> pet.Run:
    return pet.run(*keys, f"output_dir={folder}", "hardware.threads=1", "wandb.mode=disabled")


def _run(trial: Trial) -> Scores:
    task = _TASKS.get(trial.task, f"task={trial.task}").split()
    keys = [key.format(data=os.environ["PET_DATA_DIR"]) for key in task] + trial.keys.split()
    with TemporaryDirectory() as folder:
        try:
            run = run_on_one_core(f"model={trial.model}", *keys, folder=folder)
        except pet.Diverged:
            worst = inf if "task.metric=perplexity" in keys else 0
            return Scores(None, worst, worst)
        metric, probe = run.result["metric"], run.result["baselines"].get("probe")
        curve = [line[key] for line in read_history(run.path) if (key := f"validation/{metric}") in line]
    best = run.result["metrics"]["validation"][metric]
    scores = probe and probe["metrics"]["validation"][metric], best, curve[-1] if curve else best
    points = 1 if metric == "perplexity" else 100
    return Scores(*(score and round(points * score, 2) for score in scores))
