"""Predictions and metrics for one split."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import torch
from torch import Tensor

from pet import metrics
from pet.data.batches import Examples, batches_by_length
from pet.data.rows import Row
from pet.hardware.allocator import reusing_memory
from pet.models.model import Model
from pet.tasks import Task

# Rows are sorted within so many, so that a stream of them gets the same batches and the same digits.
WINDOW = 256
# On a CPU, a larger batch takes more memory and is no faster.
_CPU_TOKENS = 2048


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
@reusing_memory()
def logits_of(model: Model, examples: Examples, batch_size: int) -> Tensor:
    """Rows of like length go together, up to the tokens of `batch_size` rows of the greatest length."""
    model.eval()
    device, added = next(model.parameters()).device, model.added_tokens
    tokens = batch_size * (model.max_length + added)
    tokens = min(tokens, _CPU_TOKENS) if device.type == "cpu" else tokens
    lengths = (examples.tokens.lengths + added).tolist()
    steps = [
        [start + position for position in batch]
        for start in range(0, len(examples), WINDOW)
        for batch in batches_by_length(lengths[start : start + WINDOW], tokens)
    ]
    logits = torch.cat([model(batch) for batch in examples.batches(steps, device)]).cpu()
    return logits[torch.tensor(list(chain(*steps))).argsort()]


def prediction_rows(task: Task, rows: Sequence[Row], logits: Tensor) -> list[dict[str, Any]]:
    return [
        {"index": row.index, **task.prediction(row_logits, row.label)}
        for row, row_logits in zip(rows, logits, strict=True)
    ]
