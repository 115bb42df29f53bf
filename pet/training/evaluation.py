"""Predictions and metrics for one split."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

import torch

from pet import metrics
from pet.data.batches import Batch, Examples, chunks
from pet.data.rows import Row
from pet.hardware.allocator import reusing_memory
from pet.runs.events import Sampled
from pet.tasks import Inference, Task, WritingTask
from pet.training.batching import WINDOW
from pet.training.strategies import Strategy

_SAMPLES = 3


class Evaluation(NamedTuple):
    predictions: list[dict[str, Any]]
    metrics: dict[str, float]  # This is empty where the labels are hidden.


@reusing_memory()
def infer_all(
    strategy: Strategy,
    infer: Callable[[Batch], Inference],
    examples: Examples,
    pause: Callable[[], None] | None = None,
) -> tuple[list[Any], float]:
    """Return each row's output, in order, and the summed loss. `pause` is called now and then."""
    placed: list[tuple[int, Any]] = []
    loss = 0.0
    for rows in chunks(range(len(examples)), WINDOW * strategy.group.size):
        if pause and placed:
            pause()
        for positions, inference in sorted(strategy.predict(infer, examples, rows), key=itemgetter(0)):
            placed += zip(positions, inference.by_row(), strict=True)
            loss += float(inference.loss)
    return [output for _, output in sorted(placed, key=itemgetter(0))], loss


def evaluate(
    strategy: Strategy,
    task: Task,
    examples: Examples,
    names: Sequence[str] | None,
    pause: Callable[[], None] | None = None,
    calibrates: bool = False,
) -> Evaluation:
    """Predict the rows, and compute the metrics with these names. Rows without labels take None for those."""
    outputs, loss = infer_all(strategy, partial(task.infer, strategy.model, metrics=names), examples, pause)
    if names is None:
        return Evaluation(prediction_rows(task, examples.rows, outputs), {})
    calibrates = calibrates and isinstance(outputs[0], torch.Tensor) and not examples.tokens.has_targets
    return scored(task, examples.rows, outputs, loss / examples.tokens.count_labels(), names, calibrates)


def samples(strategy: Strategy, task: Task, examples: Examples, step: int) -> list[Sampled]:
    """Generate for the first few rows, if the task generates."""
    if not isinstance(task, WritingTask):
        return []
    first = replace(examples, rows=examples.rows[:_SAMPLES])
    texts, _ = infer_all(strategy, partial(task.sample, strategy.model), first)
    return [
        Sampled(step, task.quote(row)["text"], row.label, text)
        for row, text in zip(first.rows, texts, strict=True)
    ]


def scored(
    task: Task,
    rows: Sequence[Row],
    outputs: Sequence[Any],
    loss: float,
    names: Sequence[str],
    calibrates: bool,
) -> Evaluation:
    """Score the outputs. With `calibrates`, the task may first fit a temperature to them."""
    if calibrates:
        task.calibrate(torch.stack([*outputs]), [row.label for row in rows])
    predictions = prediction_rows(task, rows, outputs)
    return Evaluation(predictions, {**metrics.score(names, predictions), "loss": loss})


def prediction_rows(task: Task, rows: Sequence[Row], outputs: Sequence[Any]) -> list[dict[str, Any]]:
    return [
        {"index": row.index, **task.prediction_for(row, output)}
        for row, output in zip(rows, outputs, strict=True)
    ]
