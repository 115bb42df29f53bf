"""Predictions and metrics for one split."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from heapq import nlargest
from itertools import chain, islice
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor

from pet import metrics
from pet.data.batches import Batch, Examples, batches_by_length, chunks, prefetched
from pet.data.rows import Row
from pet.hardware.allocator import reusing_memory
from pet.models.model import Model
from pet.runs.mistakes import MOST_MISTAKES
from pet.tasks import Task
from pet.training.micro_batches import MicroBatches, within

# Rows are sorted within so many, so that a stream of them gets the same batches and the same digits.
WINDOW = 256
# On a CPU, a larger batch takes more memory and is no faster.
_CPU_TOKENS = 2048


@dataclass(frozen=True)
class Evaluation:
    predictions: list[dict[str, Any]]
    metrics: dict[str, float]  # Empty where the labels are hidden.


_Part = tuple[list[int], Any]
"""A batch's positions, and the task's answers for them."""


@reusing_memory()
def evaluate(
    model: Model,
    task: Task,
    examples: Examples,
    micro_batches: MicroBatches,
    pause: Callable[[], None] | None = None,
    calibrates: bool = False,
    names: Sequence[str] | None = None,
) -> Evaluation:
    """The team shares out the batches that one process would form, or in a pipeline runs them together.

    `pause` is called every so many rows. `names` are those of the metrics, if not all are wanted.
    """
    group, names = micro_batches.group, task.metrics if names is None else names
    answer = partial(task.answers, model, metrics=names)
    parts: list[_Part] = []
    for rows in chunks(range(len(examples)), WINDOW * (1 if group.staged else group.size)):
        if pause and parts:
            pause()
        own = micro_batches.attempt(partial(_own_parts, model, answer, examples, rows, micro_batches))
        parts += chain(*group.all_gather(own if not model.stages or model.stages.is_last else []))
    return scored(task, examples.rows, _in_order(parts), calibrates, names)


def scored(
    task: Task,
    rows: Sequence[Row],
    answers: Sequence[Any],
    calibrates: bool = False,
    names: Sequence[str] | None = None,
) -> Evaluation:
    """With `calibrates`, these are the validation rows, on which the task may choose thresholds."""
    labels = [row.label for row in rows]
    if calibrates and isinstance(answers[0], Tensor):
        task.calibrate(torch.stack([*answers]), labels)
    predictions = prediction_rows(task, rows, answers)
    if None in labels:
        return Evaluation(predictions, {})
    loss, count = task.total_loss(answers, labels)
    found = metrics.score(task.metrics if names is None else names, predictions)
    return Evaluation(predictions, {**found, "loss": loss / count})


def worst_mistakes(
    task: Task, rows: Sequence[Row], predictions: Sequence[dict[str, Any]]
) -> list[dict[str, Any]]:
    wrong = ((amount, -place) for place, line in enumerate(predictions) if (amount := task.wrongness(line)))
    mistakes = []
    for amount, place in nlargest(MOST_MISTAKES, wrong):
        row, line = rows[-place], predictions[-place]
        texts: dict[str, Any] = {"text": row.text, "text_pair": row.text_pair, "choices": row.choices}
        texts["spans"] = [(row.text, row.text_pair or "")[side][start:end] for side, start, end in row.spans]
        answers = {key: line[key] for key in ("index", "label", "prediction", "tokens") if key in line}
        mistakes.append(answers | {"wrongness": amount} | {key: text for key, text in texts.items() if text})
    return mistakes


@reusing_memory()
def for_each_row(
    model: Model, answer: Callable[[Batch], Any], examples: Examples, micro_batches: MicroBatches
) -> list[Any]:
    """What `answer` gives for batches of like length, in the order of the rows."""
    return _in_order(_own_parts(model, answer, examples, range(len(examples)), micro_batches))


@torch.no_grad()
def _own_parts(
    model: Model,
    answer: Callable[[Batch], Any],
    examples: Examples,
    rows: Sequence[int],
    micro_batches: MicroBatches,
) -> list[_Part]:
    model.eval()
    group, device = micro_batches.group, next(model.parameters()).device
    steps = [
        batch for window in chunks(rows, WINDOW) for batch in _batches(model, examples, window, micro_batches)
    ]
    own = steps if group.staged else steps[group.rank :: group.size]
    # A sharded pass needs every process, so one that has run out of batches scores a row for nothing.
    filler = [steps[0][:1]] * (len(own) * group.size < len(steps))
    answers = [*map(answer, prefetched(examples.batch(positions, device) for positions in [*own, *filler]))]
    on_host = (each.cpu() if isinstance(each, Tensor) else each for each in answers)
    return [*zip(own, on_host, strict=False)]


def _batches(
    model: Model, examples: Examples, rows: Sequence[int], limits: MicroBatches
) -> Iterator[list[int]]:
    """Rows of like length go together, up to the tokens of a micro-batch of rows of the greatest length."""
    added, offsets = model.prompt_length, examples.tokens.offsets
    tokens = limits.rows * (model.max_length + added)
    tokens = tokens if limits.gpu else min(tokens, _CPU_TOKENS)
    for places in batches_by_length([offsets[row + 1] - offsets[row] + added for row in rows], tokens):
        batch = iter(positions := [rows[place] for place in places])
        lengths = [examples.tokens.sizes_of(row).sequences if limits.tokens else [] for row in positions]
        yield from ([*islice(batch, len(part))] for part in within(limits.tokens, model, lengths))


def _in_order(parts: Sequence[_Part]) -> list[Any]:
    placed = (pair for positions, answers in parts for pair in zip(positions, answers, strict=True))
    return [answer for _, answer in sorted(placed, key=itemgetter(0))]


def prediction_rows(task: Task, rows: Sequence[Row], answers: Sequence[Any]) -> list[dict[str, Any]]:
    return [
        {"index": row.index, **task.prediction(answer, row.label)}
        for row, answer in zip(rows, answers, strict=True)
    ]
