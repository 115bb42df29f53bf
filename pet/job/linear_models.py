"""Linear models on fixed features, with the penalty that validation chooses."""

import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import ArrayLike

from pet.data.batches import label_tensor
from pet.data.dataset import role_of
from pet.data.row_store import Rows
from pet.metrics import merit
from pet.runs.result import Scores
from pet.tasks import Task
from pet.training.evaluation import scored

M = TypeVar("M", bound=Callable[[Any], ArrayLike])


def best_on_validation(
    task: Task, models: Iterable[M | None], features: Mapping[str, Any], held: Mapping[str, Rows]
) -> tuple[M, Scores] | None:
    """Return the best of the models with its scores on the held-out splits, or None if there is none."""
    [validation] = (name for name in held if role_of(name) == "validation")

    def scores(model: M, name: str) -> dict[str, float]:
        return metrics_of(task, held[name], model(features[name]), calibrates=name == validation)

    with warnings.catch_warnings(action="ignore"):
        if not (fitted := [model for model in models if model is not None]):
            return None
        best = max(
            fitted, key=lambda model: merit(scores(model, validation), task.config.metric, task.scales)
        )
        # Validation comes first, and calibrates the task for the other splits.
        return best, {name: scores(best, name) for name in sorted(held, key=lambda name: name != validation)}


def metrics_of(task: Task, rows: Rows, logits: ArrayLike, calibrates: bool = False) -> dict[str, float]:
    outputs = torch.tensor(np.asarray(logits), dtype=torch.float32)
    loss = task.loss(outputs, label_tensor(rows.labels)).item() / len(rows)
    return scored(task, rows, outputs.unbind(), loss, task.metrics, calibrates).metrics
