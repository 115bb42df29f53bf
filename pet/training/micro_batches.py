"""How many rows go through the model at once."""

import gc
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Self, TypeVar

import torch

from pet.config.schema import TrainConfig
from pet.errors import PetError
from pet.hardware.allocator import give_back_memory, within_free_memory
from pet.hardware.team import Team
from pet.logs import log

T = TypeVar("T")


@dataclass
class MicroBatches:
    rows: int
    auto: bool  # Whether `rows` is halved whenever memory runs out.
    gpu: bool
    team: Team  # Whose processes all keep the same `rows`.

    @classmethod
    def of(cls, train: TrainConfig, gpu: bool, team: Team) -> Self:
        if train.micro_batch_size == "auto":
            return cls(train.batch_size, True, gpu, team)
        return cls(min(train.micro_batch_size or train.batch_size, train.batch_size), False, gpu, team)

    def attempt(self, work: Callable[[int], T]) -> T:
        """`work(rows)`, which must be fit to start again."""
        while True:
            done: list[T] = []
            try:
                with (
                    within_free_memory(self.team.local_size) if self.auto and not self.gpu else nullcontext()
                ):
                    done.append(work(self.rows))
            except (RuntimeError, MemoryError) as error:
                if not _is_out_of_memory(error):
                    raise
                if not self.auto or self.rows == 1:
                    raise PetError(self._cure()) from error
            if not self.auto or self.team.highest(not done) == [False]:
                return done[0]
            # Only now, when the error and the tensors of its frames are let go.
            gc.collect()
            torch.cuda.empty_cache()
            give_back_memory()
            self.rows = (self.rows + 1) // 2
            log.warning(
                f"Out of memory. Going on with the same batches, and train.micro_batch_size={self.rows}."
            )

    def _cure(self) -> str:
        if self.rows > 1:
            return (
                f"Out of memory with {self.rows} rows at once. "
                "Try train.micro_batch_size=auto, or train.activation_checkpointing=true."
            )
        return (
            "Out of memory with a single row. Try train.activation_checkpointing=true, "
            "a lower data.max_length, or a method that trains fewer weights."
        )


def _is_out_of_memory(error: Exception) -> bool:
    """Only CUDA's allocator has an error of its own."""
    signs = ("can't allocate memory", "bad_alloc", "out of memory", "CUBLAS_STATUS_ALLOC_FAILED")
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or any(
        sign in str(error) for sign in signs
    )
