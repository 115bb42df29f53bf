"""How many rows go through the model at once."""

import gc
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Self, TypeVar

import torch

from pet.config.schema import TrainConfig
from pet.data.batches import chunks
from pet.errors import PetError
from pet.hardware.allocator import give_back_memory, within_free_memory
from pet.hardware.memory import is_out_of_memory
from pet.hardware.process_group import ProcessGroup
from pet.models.model import Model
from pet.system.logs import log

T = TypeVar("T")

Lengths = Sequence[int]
"""These are the lengths of a row's sequences."""

# A further pass costs about as much as so many tokens do, on a CPU and on a GPU.
_PASS_TOKENS = (96, 4096)


@dataclass
class MicroBatches:
    rows: int
    auto: bool  # If so, `rows` is halved whenever memory runs out.
    gpu: bool
    group: ProcessGroup  # Its processes all keep the same `rows`.
    tokens: int | None = None

    @classmethod
    def of(cls, train: TrainConfig, gpu: bool, group: ProcessGroup) -> Self:
        whole = train.batch_size * train.duplicates
        if train.micro_batch_size == "auto":
            return cls(whole, True, gpu, group, train.max_tokens)
        return cls(min(train.micro_batch_size or whole, whole), False, gpu, group, train.max_tokens)

    def take_whole(self, rows: float) -> bool:
        """Say whether so many rows surely go through at once, as they do unless memory is being saved."""
        return not self.auto and self.rows >= rows and self.tokens is None

    def cut(self, model: Model, rows: Sequence[Lengths]) -> list[int]:
        """Return the sizes of a step's micro-batches. If the model pads, give the rows sorted by length."""
        parts = [part for some in chunks(rows, self.rows) for part in within(self.tokens, model, some)]
        if model.passes.pads:
            parts = [half for part in parts for half in _grouped(model, part, _PASS_TOKENS[self.gpu])]
        return [*map(len, parts)]

    def attempt(self, work: Callable[[], T]) -> T:
        """Call `work`, which reads `rows` and must be fit to start again."""
        while True:
            done: list[T] = []
            try:
                with (
                    within_free_memory(self.group.local_size) if self.auto and not self.gpu else nullcontext()
                ):
                    done.append(work())
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
                if not self.auto or self.rows == 1:
                    raise PetError(self._hint()) from error
            if not self.auto or self.group.all_max(not done) == [False]:
                return done[0]
            # Only now, when the error and the tensors of its frames are let go.
            gc.collect()
            torch.cuda.empty_cache()
            give_back_memory()
            self.rows = (self.rows + 1) // 2
            log.warning(
                f"Out of memory. Going on with the same batches, and train.micro_batch_size={self.rows}."
            )

    def _hint(self) -> str:
        if self.rows > 1:
            return (
                f"Out of memory with {self.rows} rows at once. "
                "Try train.micro_batch_size=auto, train.max_tokens, or train.activation_checkpointing=true."
            )
        return (
            "Out of memory with a single row. Try train.activation_checkpointing=true, "
            "a lower data.max_length, or a method that trains fewer weights."
        )


def within(tokens: int | None, model: Model, rows: Sequence[Lengths]) -> Iterator[Sequence[Lengths]]:
    """Yield the rows in order, as many at a time as fit. A row that does not fit goes alone."""
    while tokens is not None and len(rows) > 1 and model.passes.tokens_in(rows) > tokens:
        count = max(
            1, bisect_right(range(1, len(rows)), tokens, key=lambda n: model.passes.tokens_in(rows[:n]))
        )
        yield rows[:count]
        rows = rows[count:]
    yield rows


def _grouped(model: Model, rows: Sequence[Lengths], pass_tokens: int) -> list[Sequence[Lengths]]:
    """Halve the rows again and again, while that saves more padding than the further pass costs."""
    places = range(1, len(rows), max(1, len(rows) // 16))
    costs = {
        place: model.passes.tokens_in(rows[:place]) + model.passes.tokens_in(rows[place:]) for place in places
    }
    best = min(costs, key=costs.__getitem__, default=None)
    if best is None or costs[best] + pass_tokens >= model.passes.tokens_in(rows):
        return [rows]
    return _grouped(model, rows[:best], pass_tokens) + _grouped(model, rows[best:], pass_tokens)
