"""Predictions and metrics for one split."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from pet import metrics
from pet.data.batches import Examples, chunks
from pet.data.rows import Row
from pet.models.model import Model
from pet.tasks import Task


@dataclass(frozen=True)
class Evaluation:
    predictions: list[dict[str, Any]]
    metrics: dict[str, float]  # Empty where the labels are hidden.


def evaluate(model: Model, task: Task, examples: Examples, batch_size: int) -> Evaluation:
    logits = logits_of(model, examples, batch_size)
    predictions = prediction_rows(task, examples.rows, logits)
    labels = [row.label for row in examples.rows]
    if None in labels:
        return Evaluation(predictions, {})
    loss = task.loss(logits, torch.tensor(labels)).item() / len(labels)
    return Evaluation(predictions, {**metrics.score(task.metrics, predictions), "loss": loss})


@torch.no_grad()
def logits_of(model: Model, examples: Examples, batch_size: int) -> Tensor:
    model.eval()
    device = next(model.parameters()).device
    batches = (examples.batch(positions, device) for positions in chunks(range(len(examples)), batch_size))
    return torch.cat([model(batch) for batch in batches]).cpu()


def prediction_rows(task: Task, rows: Sequence[Row], logits: Tensor) -> list[dict[str, Any]]:
    return [
        {"index": row.index, **task.prediction(row_logits, row.label)}
        for row, row_logits in zip(rows, logits, strict=True)
    ]
