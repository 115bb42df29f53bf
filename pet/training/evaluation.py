"""Predictions and metrics for one split."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from heapq import nlargest
from itertools import chain
from typing import Any

import torch
from torch import Tensor

from pet import metrics
from pet.data.batches import Examples, batches_by_length, chunks, label_tensor, prefetched
from pet.data.rows import Row
from pet.hardware.allocator import reusing_memory
from pet.hardware.team import ALONE, Team
from pet.models.model import Model
from pet.runs.mistakes import MOST_MISTAKES
from pet.tasks import Task
from pet.training.micro_batches import MicroBatches

# Rows are sorted within so many, so that a stream of them gets the same batches and the same digits.
WINDOW = 256
# On a CPU, a larger batch takes more memory and is no faster.
_CPU_TOKENS = 2048


@dataclass(frozen=True)
class Evaluation:
    predictions: list[dict[str, Any]]
    metrics: dict[str, float]  # Empty where the labels are hidden.


@reusing_memory()
def evaluate(
    model: Model,
    task: Task,
    examples: Examples,
    micro_batches: MicroBatches,
    pause: Callable[[], None] | None = None,
    calibrates: bool = False,
) -> Evaluation:
    """The team shares out the batches that one process would form. `pause` is called every so many rows."""
    team = micro_batches.team
    parts: list[tuple[list[int], Tensor]] = []
    for rows in chunks(range(len(examples)), WINDOW * team.size):
        if pause and parts:
            pause()
        parts += team.everyones(micro_batches.attempt(partial(_own_logits, model, examples, rows, team)))
    return scored(task, examples.rows, _in_order(parts), calibrates)


def scored(task: Task, rows: Sequence[Row], logits: Tensor, calibrates: bool = False) -> Evaluation:
    """With `calibrates`, these are the validation rows, on which the task may choose thresholds."""
    labels = [row.label for row in rows]
    if calibrates:
        task.calibrate(logits, labels)
    predictions = prediction_rows(task, rows, logits)
    if None in labels:
        return Evaluation(predictions, {})
    loss = task.loss(logits, label_tensor(labels)).item() / len(labels)
    return Evaluation(predictions, {**metrics.score(task.metrics, predictions), "loss": loss})


def worst_mistakes(
    task: Task, rows: Sequence[Row], predictions: Sequence[dict[str, Any]]
) -> list[dict[str, Any]]:
    wrong = ((amount, -place) for place, line in enumerate(predictions) if (amount := task.wrongness(line)))
    mistakes = []
    for amount, place in nlargest(MOST_MISTAKES, wrong):
        row, line = rows[-place], predictions[-place]
        texts: dict[str, Any] = {"text": row.text, "text_pair": row.text_pair, "choices": row.choices}
        texts["spans"] = [(row.text, row.text_pair or "")[side][start:end] for side, start, end in row.spans]
        answers = {key: line[key] for key in ("index", "label", "prediction")}
        mistakes.append(answers | {"wrongness": amount} | {key: text for key, text in texts.items() if text})
    return mistakes


@reusing_memory()
def logits_of(model: Model, examples: Examples, batch_size: int) -> Tensor:
    return _in_order([_own_logits(model, examples, range(len(examples)), ALONE, batch_size)])


@torch.no_grad()
def _own_logits(
    model: Model, examples: Examples, rows: Sequence[int], team: Team, batch_size: int
) -> tuple[list[int], Tensor]:
    """Rows of like length go together, up to the tokens of `batch_size` rows of the greatest length."""
    model.eval()
    device, added = next(model.parameters()).device, model.added_tokens
    tokens = batch_size * (model.max_length + added)
    tokens = min(tokens, _CPU_TOKENS) if device.type == "cpu" else tokens
    offsets = examples.tokens.offsets
    steps = [
        [window[position] for position in batch]
        for window in chunks(rows, WINDOW)
        for batch in batches_by_length([offsets[row + 1] - offsets[row] + added for row in window], tokens)
    ]
    own = steps[team.rank :: team.size]
    # A sharded pass needs every process, so one that has run out of batches scores a row for nothing.
    filler = [steps[0][:1]] * (len(own) * team.size < len(steps))
    batches = (examples.batch(positions, device) for positions in [*own, *filler])
    logits = torch.cat([model(batch) for batch in prefetched(batches)])
    positions = list(chain(*own))
    return positions, logits[: len(positions)].cpu()


def _in_order(parts: Sequence[tuple[list[int], Tensor]]) -> Tensor:
    positions = torch.tensor([position for part, _ in parts for position in part])
    return torch.cat([logits for _, logits in parts])[positions.argsort()]


def prediction_rows(task: Task, rows: Sequence[Row], logits: Tensor) -> list[dict[str, Any]]:
    return [
        {"index": row.index, **task.prediction(row_logits, row.label)}
        for row, row_logits in zip(rows, logits, strict=True)
    ]
