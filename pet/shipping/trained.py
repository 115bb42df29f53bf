"""A run's model, rebuilt from its artifact."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from typing import Any, Literal

import torch
from torch import Tensor

from pet import metrics
from pet.artifacts.earlier import restore
from pet.data.batches import Examples
from pet.data.rows import Row
from pet.errors import UserError
from pet.hardware.allocator import reusing_memory
from pet.logs import log, quiet
from pet.models.loading import Blueprint
from pet.shipping.inputs import new_rows, python_records
from pet.shipping.opening import OpenedRun
from pet.training.evaluation import WINDOW, logits_of, prediction_rows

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
            self.blueprint = Blueprint(run.checkpoint, run.task.head(), manifest.max_length)
            self.model = self.blueprint.load(manifest.seed, head_follows=True)
            restore(run.artifact, self.model, self.method)
        self.model.to(self._device).eval().requires_grad_(False)
        self.model.packed = manifest.predicting.packed

    def predict(self, rows: Iterable[Any]) -> list[dict[str, Any]]:
        """A prediction row for each row: a dict with the task's columns, a text, or a pair of texts."""
        return list(self.stream(rows))

    def stream(self, rows: Iterable[Any]) -> Iterator[dict[str, Any]]:
        """As `predict`, but lazily, for more rows than fit in memory."""
        return self.predictions(new_rows(python_records(rows), self.run.task, need_labels=False))

    def evaluate(self, rows: Iterable[Any]) -> dict[str, float]:
        """The task's metrics and the mean loss, for rows that have labels."""
        return self.metrics(new_rows(python_records(rows), self.run.task, need_labels=True))

    def predictions(self, rows: Iterable[Row]) -> Iterator[dict[str, Any]]:
        for batch, logits in self._scored(rows):
            yield from prediction_rows(self.run.task, batch, logits)

    def metrics(self, rows: Iterable[Row]) -> dict[str, float]:
        task, loss = self.run.task, 0.0
        # Metrics read only the label and the prediction, so rows that agree in both can share one dict.
        alike: dict[tuple[Any, Any], dict[str, Any]] = {}
        kept = []
        for batch, logits in self._scored(rows):
            loss += task.loss(logits, torch.tensor([row.label for row in batch])).item()
            for row in prediction_rows(task, batch, logits):
                kept.append(alike.setdefault((row["label"], row["prediction"]), row))
        if not kept:
            raise UserError("There are no rows to evaluate. Give at least one, with its label.")
        return {**metrics.score(task.metrics, kept), "loss": loss / len(kept)}

    def encode(self, rows: Sequence[Row]) -> Examples:
        return Examples(rows, self.run.task.encode(self.blueprint.tokenizer, rows, self.model.max_length))

    def logits(self, examples: Examples) -> Tensor:
        with torch.autocast(self._device.type, self._dtype) if self._dtype else nullcontext():
            return logits_of(self.model, examples, self._batch_size).float()

    def _scored(self, rows: Iterable[Row]) -> Iterator[tuple[list[Row], Tensor]]:
        total = truncated = 0
        with reusing_memory():
            for batch in _batches(rows, WINDOW):
                examples = self.encode(batch)
                total, truncated = total + len(batch), truncated + int(examples.tokens.truncated.sum())
                yield batch, self.logits(examples)
        if truncated:
            log.warning(
                f"Truncated to the run's {self.model.max_length} tokens: {truncated:,} of {total:,} rows."
            )


def _batches(rows: Iterable[Row], size: int) -> Iterator[list[Row]]:
    """A bad row raises its error only after the good ones before it have been given out."""
    batch: list[Row] = []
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
