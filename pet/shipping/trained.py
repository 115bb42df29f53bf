"""A run's model, rebuilt from its artifact."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from itertools import count
from typing import Any, Literal, TypeVar, get_args

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from pet import metrics
from pet.artifacts.saved_weights import RunWeights, restore
from pet.data.batches import Batch, Examples, chunks
from pet.data.rows import Row
from pet.data.sources.tables import Record
from pet.errors import UserError
from pet.hardware.allocator import reusing_memory
from pet.hardware.devices import without_cudnn_attention
from pet.hardware.gpus import cuda_name, find_device, has_bf16
from pet.hardware.placement import Placement
from pet.hardware.process_group import SINGLE_PROCESS
from pet.models.loading import ModelLoader
from pet.models.storage import DTYPES
from pet.models.writers import EncoderDecoder
from pet.shipping.inputs import new_rows, python_table, unseen
from pet.shipping.opening import OpenedRun
from pet.shipping.vectors import checked_vectors
from pet.system.logs import log, quiet
from pet.training.evaluation import WINDOW, for_each_row, prediction_rows
from pet.training.micro_batches import MicroBatches

T = TypeVar("T")

Device = Literal["auto", "cpu", "gpu", "mps"]
_WAY_TO_CPU = "the device cpu"
_VECTORS_AT_ONCE = 64


class TrainedModel:
    """What `pet.load` returns. It holds a few hundred rows at a time."""

    def __init__(self, run: OpenedRun, device: Device = "auto", exact: bool = False) -> None:
        """It computes as the run did, where the device is of the same kind; or with `exact` all in fp32."""
        if device not in get_args(Device):
            raise UserError(f"The device must be auto, cpu, gpu or mps, not {device}.")
        kind, manifest = find_device(device, _WAY_TO_CPU), run.artifact.manifest
        if kind == "cuda":
            cuda_name(torch.cuda.current_device(), _WAY_TO_CPU)
        manifest.build.check_libraries()
        self.run = run
        self.labels = manifest.task.labels
        self.method = run.artifact.method()
        self._device = torch.device(kind)
        before, gpu = manifest.predicting, kind != "cpu"
        precision = "fp32" if exact or gpu != before.gpu else before.precision
        if kind == "cuda" and precision == "bf16" and not has_bf16(torch.cuda.current_device()):
            precision = "fp16"
        self._dtype = DTYPES[precision]
        self._limits = MicroBatches(before.batch_size, False, gpu, SINGLE_PROCESS, before.max_tokens)
        # The caller's random numbers are not ours to reseed.
        with torch.random.fork_rng(None if kind == "cuda" else []), quiet("transformers"):
            build, shapes, bpe = manifest.build, run.tasks.head_shapes, run.artifact.bpe()
            self.loader = ModelLoader(
                run.pretrained, shapes, manifest.max_length, build, bpe, None, precision
            )
            rewritten, merges = self.method.rewrites_weights, RunWeights(run.artifact).has_merged
            as_stored = not exact and build.loads_as_stored(precision, False, rewritten, merges)
            self.model = self.loader.load(manifest.seed, True, None, self._device, exact, as_stored)
            restore(run.artifact, self.model, self.method)
        Placement(self.model, self.method.parameters(self.model).values(), self._device).move_model()
        self.model.eval().requires_grad_(False)
        self.model.pack(before.packed, self._device, self._dtype)

    def predict(self, rows: Iterable[Any], task: str | None = None) -> list[dict[str, Any]]:
        """A prediction row for each row: a dict with the task's columns, a text, a pair of texts, or a chat.

        Here and below, `task` names one of those of a multi-task run.
        """
        return list(self.stream(rows, task))

    def stream(self, rows: Iterable[Any], task: str | None = None) -> Iterator[dict[str, Any]]:
        """As `predict`, but lazily, for more rows than fit in memory."""
        part = self.run.tasks.part(task)
        read = new_rows(python_table(rows), self.run.tasks[part], need_labels=False)
        return (prediction for _, prediction in self.predictions(read, part))

    def evaluate(self, rows: Iterable[Any], task: str | None = None) -> dict[str, float]:
        """The task's metrics and the mean loss, for rows that have labels and that it was not trained on."""
        part = self.run.tasks.part(task)
        read = new_rows(python_table(rows), self.run.tasks[part], need_labels=True)
        return self.metrics(unseen((row for _, row in read if row), self.run), part)

    def embed(self, rows: Iterable[Any], task: str | None = None) -> NDArray[np.float32]:
        """[rows, width]. For an autoencoder, these are the vectors that `decode` turns back into text."""
        part = self.run.tasks.part(task)
        return self.vectors(new_rows(python_table(rows), self.run.tasks[part], need_labels=False), part)

    def decode(self, vectors: ArrayLike) -> list[str]:
        """The text that an autoencoder writes from each of [rows, width] vectors."""
        task, model = self.run.autoencoder(), self.model
        assert isinstance(model, EncoderDecoder)
        given = checked_vectors(vectors, model.network.config.hidden_size)
        texts = []
        with self._computing():
            for some in chunks(range(len(given)), _VECTORS_AT_ONCE):
                batch = torch.tensor(given[some], dtype=torch.float32, device=self._device)
                texts += [written.text for written in model.write_from(batch, task.search)]
        return texts

    def predictions(
        self, read: Iterable[tuple[Record, Row | None]], part: int
    ) -> Iterator[tuple[Record, dict[str, Any]]]:
        """A record that has no row keeps its place, with null for its prediction."""
        task, index = self.run.tasks[part], count()
        for window, rows, answers in self._answered(
            read, part, partial(task.answers, self.model, metrics=None)
        ):
            made = iter(prediction_rows(task, rows, answers))
            for record, row in window:
                gap = {"index": next(index), "prediction": None, "label": None}
                yield record, next(made) if row else gap

    def metrics(self, rows: Iterable[Row], part: int) -> dict[str, float]:
        task, loss, labels = self.run.tasks[part], 0.0, 0
        answer = partial(task.answers, self.model, metrics=task.metrics)
        # Metrics read neither a row's index nor its scores, so rows that agree in the rest share a dict.
        alike: dict[str, dict[str, Any]] = {}
        kept = []
        for _, batch, answers in self._answered(((None, row) for row in rows), part, answer):
            more, its_labels = task.total_loss(answers, [row.label for row in batch])
            loss, labels = loss + more, labels + its_labels
            for row in prediction_rows(task, batch, answers):
                kept.append(alike.setdefault(repr(row | {"index": 0, "scores": 0}), row))
        if not kept:
            raise UserError("There are no rows to evaluate. Give at least one, with its label.")
        return {**metrics.score(task.metrics, kept), "loss": loss / labels}

    def vectors(self, read: Iterable[tuple[Record, Row | None]], part: int) -> NDArray[np.float32]:
        """A record that has no row keeps its place, with NaN."""
        self.run.check_embeds(part)
        gap = np.full(self.model.network.config.hidden_size, np.nan, np.float32)
        found = []
        for window, _, vectors in self._answered(read, part, self.model.vectors):
            made = (vector.float().numpy() for vector in vectors)
            found += [next(made) if row else gap for _, row in window]
        return np.array(found, np.float32).reshape(-1, len(gap))

    def encode(self, rows: Sequence[Row], part: int = 0) -> Examples:
        tokens = self.run.tasks[part].encode(self.loader.tokenizer, rows, self.model.max_length)
        return Examples(rows, tokens, part)

    @contextmanager
    def _computing(self) -> Iterator[None]:
        with (
            torch.autocast(self._device.type, self._dtype) if self._dtype != torch.float32 else nullcontext(),
            without_cudnn_attention(),
            quiet("bitsandbytes"),
        ):
            yield

    def _answered(
        self, read: Iterable[tuple[T, Row | None]], part: int, answer: Callable[[Batch], Any]
    ) -> Iterator[tuple[list[tuple[T, Row | None]], list[Row], list[Any]]]:
        total = truncated = 0
        with reusing_memory():
            for window in _batches(read, WINDOW):
                if not (rows := [row for _, row in window if row]):
                    yield window, [], []
                    continue
                examples = self.encode(rows, part)
                total, truncated = total + len(rows), truncated + int(examples.tokens.truncated.sum())
                with self._computing():
                    answers = for_each_row(self.model, answer, examples, self._limits)
                yield window, rows, answers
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
