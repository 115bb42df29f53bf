"""A run's model, rebuilt from its artifact."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from itertools import count
from typing import Any, Literal, TypeVar

import torch
from torch import Tensor

from pet import metrics
from pet.artifacts.earlier import restore
from pet.data.batches import Examples, label_tensor
from pet.data.rows import Row
from pet.data.source import Record
from pet.errors import UserError
from pet.hardware.allocator import reusing_memory
from pet.logs import log, quiet
from pet.models.loading import Blueprint
from pet.shipping.inputs import new_rows, python_table
from pet.shipping.opening import OpenedRun
from pet.training.evaluation import WINDOW, logits_of, prediction_rows

T = TypeVar("T")

Device = Literal["auto", "cpu", "gpu"]
_DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}


class TrainedModel:
    """What `pet.load` returns. It holds a few hundred rows at a time."""

    def __init__(self, run: OpenedRun, device: Device = "auto", exact: bool = False) -> None:
        """It computes as the run did, where the device is of the same kind; or with `exact` in fp32."""
        if device not in ("auto", "cpu", "gpu"):
            raise UserError(f"The device must be auto, cpu or gpu, not {device}.")
        if device == "gpu" and not torch.cuda.is_available():
            raise UserError(f"torch {torch.__version__} sees no CUDA device. Use the device cpu.")
        gpu, manifest = device != "cpu" and torch.cuda.is_available(), run.artifact.manifest
        self.run = run
        self.labels = manifest.task.labels
        self.method = run.artifact.method()
        self._device = torch.device("cuda" if gpu else "cpu")
        self._dtype = (
            None if exact or gpu != manifest.predicting.gpu else _DTYPES.get(manifest.predicting.precision)
        )
        self._batch_size = manifest.predicting.batch_size
        # The caller's random numbers are not ours to reseed.
        with torch.random.fork_rng(), quiet("transformers"):
            self.blueprint = Blueprint(run.checkpoint, run.tasks.head_shapes, manifest.max_length)
            self.model = self.blueprint.load(manifest.seed, head_follows=True)
            restore(run.artifact, self.model, self.method)
        self.model.to(self._device).eval().requires_grad_(False)
        self.model.packed = manifest.predicting.packed

    def predict(self, rows: Iterable[Any], task: str | None = None) -> list[dict[str, Any]]:
        """A prediction row for each row: a dict with the task's columns, a text, or a pair of texts.

        Here and below, `task` names one of those of a multi-task run.
        """
        return list(self.stream(rows, task))

    def stream(self, rows: Iterable[Any], task: str | None = None) -> Iterator[dict[str, Any]]:
        """As `predict`, but lazily, for more rows than fit in memory."""
        part = self.run.tasks.part(task)
        read = new_rows(python_table(rows), self.run.tasks[part], need_labels=False)
        return (prediction for _, prediction in self.predictions(read, part))

    def evaluate(self, rows: Iterable[Any], task: str | None = None) -> dict[str, float]:
        """The task's metrics and the mean loss, for rows that have labels."""
        part = self.run.tasks.part(task)
        read = new_rows(python_table(rows), self.run.tasks[part], need_labels=True)
        return self.metrics((row for _, row in read if row), part)

    def predictions(
        self, read: Iterable[tuple[Record, Row | None]], part: int
    ) -> Iterator[tuple[Record, dict[str, Any]]]:
        """A record that has no row keeps its place, with null for its prediction."""
        task, index = self.run.tasks[part], count()
        for window, rows, logits in self._scored(read, part):
            made = iter(prediction_rows(task, rows, logits))
            for record, row in window:
                gap = {"index": next(index), "prediction": None, "label": None}
                yield record, next(made) if row else gap

    def metrics(self, rows: Iterable[Row], part: int) -> dict[str, float]:
        task, loss = self.run.tasks[part], 0.0
        # Metrics read only the label and the prediction, so rows that agree in both can share one dict.
        alike: dict[str, dict[str, Any]] = {}
        kept = []
        for _, batch, logits in self._scored(((None, row) for row in rows), part):
            loss += task.loss(logits, label_tensor([row.label for row in batch])).item()
            for row in prediction_rows(task, batch, logits):
                kept.append(alike.setdefault(repr((row["label"], row["prediction"])), row))
        if not kept:
            raise UserError("There are no rows to evaluate. Give at least one, with its label.")
        return {**metrics.score(task.metrics, kept), "loss": loss / len(kept)}

    def encode(self, rows: Sequence[Row], part: int = 0) -> Examples:
        tokens = self.run.tasks[part].encode(self.blueprint.tokenizer, rows, self.model.max_length)
        return Examples(rows, tokens, part)

    def logits(self, examples: Examples) -> Tensor:
        with torch.autocast(self._device.type, self._dtype) if self._dtype else nullcontext():
            return logits_of(self.model, examples, self._batch_size).float()

    def _scored(
        self, read: Iterable[tuple[T, Row | None]], part: int
    ) -> Iterator[tuple[list[tuple[T, Row | None]], list[Row], Tensor]]:
        total = truncated = 0
        with reusing_memory():
            for window in _batches(read, WINDOW):
                if not (rows := [row for _, row in window if row]):
                    yield window, [], torch.empty(0)
                    continue
                examples = self.encode(rows, part)
                total, truncated = total + len(rows), truncated + int(examples.tokens.truncated.sum())
                yield window, rows, self.logits(examples)
        if truncated:
            log.warning(
                f"Truncated to the run's {self.model.max_length} tokens: {truncated:,} of {total:,} rows."
            )


def _batches(rows: Iterable[T], size: int) -> Iterator[list[T]]:
    """A bad row raises its error only after the good ones before it have been given out."""
    batch: list[T] = []
    try:
        for row in rows:
            batch.append(row)
            if len(batch) == size:
                yield batch
                batch = []
    except UserError:
        if batch:
            yield batch
        raise
    if batch:
        yield batch
