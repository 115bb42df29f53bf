"""Linear models on fixed features, with the penalty that validation chooses."""

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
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

_BLOCKS = 50  # A standard error is found from the losses of so many blocks of rows.


def best_by_metric(task: Task, models: Sequence[M], features: Any, rows: Rows) -> M:
    def standing(model: M) -> tuple[float, float]:
        return merit(metrics_of(task, rows, model(features), True), task.config.metric, task.scales)

    return max(models, key=standing)


def simplest_by_loss(task: Task, models: Sequence[M], features: Any, rows: Rows) -> M:
    """Return the first model whose loss is within one standard error of the lowest, on the same rows."""
    labels, count = label_tensor(rows.labels), min(len(rows), _BLOCKS)

    def by_block(model: M) -> list[float]:
        logits = torch.tensor(np.asarray(model(features)), dtype=torch.float32)
        return [task.loss(logits[start::count], labels[start::count]).item() for start in range(count)]

    losses = np.array([*map(by_block, models)])
    excess = losses - losses[losses.sum(1).argmin()]
    return models[int(np.argmax(excess.mean(1) <= excess.std(1) / count**0.5))]


def chosen_on_validation(
    task: Task,
    models: Iterable[M | None],
    choose: Callable[[Task, Sequence[M], Any, Rows], M],
    features: Mapping[str, Any],
    held: Mapping[str, Rows],
) -> tuple[M, Scores] | None:
    """Return one of the models with its scores on the held-out splits, or None if there is none."""
    [validation] = (name for name in held if role_of(name) == "validation")
    with warnings.catch_warnings(action="ignore"):
        if not (fitted := [model for model in models if model is not None]):
            return None
        chosen = choose(task, fitted, features[validation], held[validation])
        # Validation comes first, and calibrates the task for the other splits.
        order = sorted(held, key=lambda name: name != validation)
        return chosen, {n: metrics_of(task, held[n], chosen(features[n]), n == validation) for n in order}


def metrics_of(task: Task, rows: Rows, logits: ArrayLike, calibrates: bool = False) -> dict[str, float]:
    outputs = torch.tensor(np.asarray(logits), dtype=torch.float32)
    loss = task.loss(outputs, label_tensor(rows.labels)).item() / len(rows)
    return scored(task, rows, outputs.unbind(), loss, task.metrics, calibrates).metrics
