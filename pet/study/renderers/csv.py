"""`results.csv`: a row per run, failed ones and losing trials too. Metrics are as in `result.json`."""

import csv
import os
import shlex
from io import StringIO
from typing import Any

from pet.config.command import to_suggest
from pet.formatting.spreadsheets import inert
from pet.study.comparison import Comparison
from pet.study.records import RunRecord
from pet.study.settings import setting_of

_COSTS = ["train_seconds", "tokens_per_second", "peak_memory_mb", "artifact_bytes"]


def rows_of(comparison: Comparison) -> list[dict[str, Any]]:
    reported = {run for table in comparison.contests for run in table.runs}
    names = sorted({name for run in comparison.labels for name in _metrics(run)})
    return [_row(comparison, run, run in reported, names) for run in comparison.labels]


def render(comparison: Comparison) -> str:
    rows = rows_of(comparison)
    output = StringIO()
    writer = csv.DictWriter(output, [*rows[0]], lineterminator="\n")
    writer.writeheader()
    writer.writerows({key: _cell(value) for key, value in row.items()} for row in rows)
    return output.getvalue()


def _row(comparison: Comparison, run: RunRecord, reported: bool, metric_names: list[str]) -> dict[str, Any]:
    result, metrics = run.result, _metrics(run)
    return {
        **{key: getattr(result, key) for key in ("task", "model", "method")},
        "label": comparison.labels[run],
        "seed": result.seed,
        "fold": result.fold,
        "lr": result.lr,
        "status": result.status,
        "reported": reported,
        "trial": result.is_trial,
        "metric": result.metric,
        **{split: metrics.get(f"{split}/{result.metric}") for split in ("validation", "test")},
        **{name: metrics.get(name) for name in metric_names},
        "forgetting": result.forgetting and result.forgetting.rise,
        "trainable": result.parameters.get("trainable"),
        "backbone": result.parameters.get("backbone"),
        "budget": result.budgets[0].asked if result.budgets else None,
        "budget_share_used": result.budgets[0].share_used if result.budgets else None,
        "drop": setting_of(result).get("data.drop", 0),
        "steps": result.steps,
        "best_step": result.best_step,
        **{key: result.cost.get(key) for key in _COSTS},
        **result.environment.model_dump(include={"device", "threads", "processes", "load"}),
        "error": result.error,
        "folder": os.path.relpath(run.folder, comparison.folder),
        "command": shlex.join(["pet", *to_suggest(result.command)]) if result.command else "",
    }


def _metrics(run: RunRecord) -> dict[str, float]:
    if run.result.is_trial and (last := run.last_validation):  # These are what the search has ranked it by.
        watched = run.result.watched
        score = last.score / run.result.scale_of(watched).points
        return {f"validation/{watched}": score, "validation/loss": last.loss}
    by_split = run.result.metrics.items()
    return {f"{split}/{name}": value for split, metrics in by_split for name, value in metrics.items()}


def _cell(value: Any) -> Any:
    return int(value) if isinstance(value, float) and value.is_integer() else inert(value)
