"""A run's model, rebuilt from its artifact."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from itertools import count
from typing import Any, Literal, NamedTuple, TypeVar, cast, get_args

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from pet import metrics
from pet.artifacts.building import ModelRecipe, build_model
from pet.artifacts.initial_weights import InitialWeights
from pet.artifacts.run_weights import RunWeights
from pet.data.batches import Batch, Examples, chunks
from pet.data.rows import Row
from pet.data.sources.tables import Record
from pet.data.tokens import Tokens
from pet.errors import UserError
from pet.hardware.accelerator import without_cudnn_attention
from pet.hardware.allocator import reusing_memory
from pet.hardware.gpus import cuda_name, find_device, has_bf16
from pet.hardware.process_group import SINGLE_PROCESS
from pet.models.heads.seq2seq import for_decoder
from pet.models.loading import ModelLoader
from pet.models.options import ModelSource
from pet.shipping.decisions import Decisions
from pet.shipping.inputs import new_rows, python_table, unseen
from pet.shipping.opening import OpenedRun
from pet.shipping.vectors import checked_vectors
from pet.system.logs import log, quiet
from pet.system.randomness import stream_seed
from pet.tasks import Inference, WritingTask
from pet.training.batching import WINDOW
from pet.training.evaluation import infer_all, prediction_rows
from pet.training.micro_batches import MicroBatches
from pet.training.strategies import DataParallel

T = TypeVar("T")

Device = Literal["auto", "cpu", "gpu", "mps"]
_WAY_TO_CPU = "the device cpu"
_VECTORS_AT_ONCE = 64
_LONGEST_REPLY, _LONGEST_CHAT = 512, 8192  # These are in tokens.


class _Window(NamedTuple):
    given: list[tuple[Any, Row | None]]
    rows: list[Row]  # These are the usable ones, and each has an output.
    outputs: list[Any]
    loss: float
    labels: int


class TrainedModel:
    """This is what `pet.load` returns. It holds a few hundred rows at a time."""

    def __init__(self, run: OpenedRun, device: Device = "auto", exact: bool = False) -> None:
        """Compute as the run did, where the device is of the same kind; or with `exact`, all in fp32."""
        if device not in get_args(Device):
            raise UserError(f"The device must be auto, cpu, gpu or mps, not {device}.")
        kind, manifest = find_device(device, _WAY_TO_CPU), run.artifact.manifest
        if kind == "cuda":
            cuda_name(torch.cuda.current_device(), _WAY_TO_CPU)
        manifest.build.check_libraries()
        self.run = run
        self.labels = manifest.task.labels
        self.method = run.artifact.method()
        before, gpu = manifest.predicting, kind != "cpu"
        precision = "fp32" if exact or gpu != before.gpu else before.precision
        if kind == "cuda" and precision == "bf16" and not has_bf16(torch.cuda.current_device()):
            precision = "fp16"
        limits = MicroBatches(before.batch_size, False, gpu, SINGLE_PROCESS, before.max_tokens)
        self._strategy = DataParallel(limits, torch.device(kind))
        with self._own_randomness(), _computing():
            source = ModelSource(run.pretrained, manifest.build, run.artifact.bpe())
            self.loader = ModelLoader(source, run.tasks.heads, manifest.max_length, precision)
            own = self.method, manifest.seed, InitialWeights(RunWeights(run.artifact))
            recipe = ModelRecipe(self.loader, *own, "auto" if before.packed else False, exact=exact)
            self.model = build_model(recipe, self._strategy).eval().requires_grad_(False)

    def predict(self, rows: Iterable[Any], task: str | None = None, **options: Any) -> list[dict[str, Any]]:
        """Predict for each row, which is a dict with the task's columns, a text, a pair of texts, or a chat.

        Here and below, `task` names one of those of a multi-task run. The options are `min_confidence` and
        `top_k` for classes, and `temperature`, `top_p` and `seed` for generated text.
        """
        return list(self.stream(rows, task, **options))

    def stream(
        self, rows: Iterable[Any], task: str | None = None, **options: Any
    ) -> Iterator[dict[str, Any]]:
        """Predict lazily, for more rows than fit in memory."""
        task_index, decisions = self.run.tasks.index_of(task), Decisions(**options)
        decisions.check(self.run.tasks[task_index])
        read = new_rows(python_table(rows), self.run.tasks[task_index], need_labels=False)
        return (prediction for _, prediction in self.predictions(read, task_index, decisions))

    def evaluate(self, rows: Iterable[Any], task: str | None = None) -> dict[str, float]:
        """Return the task's metrics and the mean loss, on labelled rows that it was not trained on."""
        task_index = self.run.tasks.index_of(task)
        read = new_rows(python_table(rows), self.run.tasks[task_index], need_labels=True)
        return self.metrics(unseen((row for _, row in read if row), self.run), task_index)

    def embed(self, rows: Iterable[Any], task: str | None = None) -> NDArray[np.float32]:
        """Return [rows, width] vectors. An autoencoder's `decode` turns them back into text."""
        task_index = self.run.tasks.index_of(task)
        return self.vectors(
            new_rows(python_table(rows), self.run.tasks[task_index], need_labels=False), task_index
        )

    def decode(self, vectors: ArrayLike) -> list[str]:
        """Return the text that an autoencoder generates from each of [rows, width] vectors."""
        task, model = self.run.autoencoder(), self.model
        given, texts = checked_vectors(vectors, model.network.config.hidden_size), []
        with _computing(), model.passes.autocast():
            for some in chunks(range(len(given)), _VECTORS_AT_ONCE):
                states = torch.tensor(given[some], dtype=torch.float32, device=self._strategy.device)[:, None]
                prompts = for_decoder(states, torch.ones_like(states[:, :, 0]))
                texts += [each.text for each in model.generator(prompts, **task.search(model.max_length))]
        return texts

    def predictions(
        self, read: Iterable[tuple[Record, Row | None]], task_index: int, decisions: Decisions
    ) -> Iterator[tuple[Record, dict[str, Any]]]:
        """Yield each record with its prediction, which is null for a record that has no row."""
        task, index, batches = self.run.tasks[task_index], count(), count()

        def infer(batch: Batch) -> Inference:
            if not decisions.sampling:
                return task.infer(self.model, batch, None)
            with self._own_randomness():
                torch.manual_seed(stream_seed(decisions.seed or 0, "sampling", next(batches)))
                return cast(WritingTask, task).infer(self.model, batch, None, **decisions.sampling)

        for window in self._windows(read, task_index, infer):
            made = map(decisions.applied_to, prediction_rows(task, window.rows, window.outputs))
            for record, row in window.given:
                gap = {"index": next(index), "prediction": None, "label": None}
                yield record, next(made) if row else gap

    @property
    def longest_reply(self) -> int:
        """Return a limit on new tokens for open use, where the run's may suit only its own short labels."""
        own = self.run.tasks[0].settings.max_new_tokens or 0
        return max(own, min(_LONGEST_REPLY, (self.model.architecture.max_length or 2 * _LONGEST_REPLY) // 2))

    def take_longer_rows(self) -> None:
        """Let a row fill the model's positions, as a chat does that goes on for longer than the run's did."""
        model, passes = self.model, self.model.passes
        positions = min(model.architecture.max_length or _LONGEST_CHAT, _LONGEST_CHAT)
        model.max_length = max(model.max_length, positions - passes.prompt_length - passes.prefix_length)

    def metrics(self, rows: Iterable[Row], task_index: int, stand_in: Any = None) -> dict[str, float]:
        """Score the rows, with the logits of the model or of a function of batches that stands in for it."""
        task, loss, labels, kept = self.run.tasks[task_index], 0.0, 0, []
        self.run.artifact.check_metrics(task)
        infer = partial(task.infer, stand_in or self.model, metrics=task.metrics)
        # Most metrics read no scores, and none an index, so rows that agree in the rest share a dict.
        unread = {"index": 0} if any(map(metrics.reads_scores, task.metrics)) else {"index": 0, "scores": 0}
        alike: dict[str, dict[str, Any]] = {}
        for window in self._windows(((None, row) for row in rows), task_index, infer):
            loss, labels = loss + window.loss, labels + window.labels
            for line in prediction_rows(task, window.rows, window.outputs):
                kept.append(alike.setdefault(repr(line | unread), line))
        if not kept:
            raise UserError("There are no rows to evaluate. Give at least one, with its label.")
        return {**metrics.score(task.metrics, kept), "loss": loss / labels}

    def vectors(self, read: Iterable[tuple[Record, Row | None]], task_index: int) -> NDArray[np.float32]:
        """Return a vector for each record, which is all NaN for a record that has no row."""
        self.run.check_embeds(task_index)
        gap, found = np.full(self.model.network.config.hidden_size, np.nan, np.float32), []
        for window in self._windows(read, task_index, lambda batch: Inference(self.model.embed(batch))):
            made = (vector.numpy() for vector in window.outputs)
            found += [next(made) if row else gap for _, row in window.given]
        return np.array(found, np.float32).reshape(-1, len(gap))

    def encode(self, rows: Sequence[Row], task_index: int = 0) -> Examples:
        encoding = self.run.tasks[task_index].encode(self.loader.tokenizer, rows, self.model.max_length)
        return Examples(rows, Tokens.of(encoding), task_index)

    def _own_randomness(self) -> AbstractContextManager[None]:
        """Restore the caller's random numbers afterwards, since they are not ours to reseed."""
        return torch.random.fork_rng(None if self._strategy.device.type == "cuda" else [])

    def _windows(
        self, read: Iterable[tuple[Any, Row | None]], task_index: int, infer: Callable[[Batch], Inference]
    ) -> Iterator[_Window]:
        total = truncated = 0
        with reusing_memory():
            for given in _batches(read, WINDOW):
                if not (rows := [row for _, row in given if row]):
                    yield _Window(given, [], [], 0.0, 0)
                    continue
                examples = self.encode(rows, task_index)
                total, truncated = total + len(rows), truncated + examples.tokens.truncated
                with _computing():
                    outputs, loss = infer_all(self._strategy, infer, examples)
                yield _Window(given, rows, outputs, loss, examples.tokens.count_labels())
        if truncated:
            log.warning(
                f"Truncated to the run's {self.model.max_length} tokens: {truncated:,} of {total:,} rows."
            )


@contextmanager
def _computing() -> Iterator[None]:
    with without_cudnn_attention(), quiet("transformers", "bitsandbytes"):
        yield


def _batches(rows: Iterable[T], size: int) -> Iterator[list[T]]:
    """Yield lists of rows. A bad row raises its error only after the good ones before it are out."""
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
