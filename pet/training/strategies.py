"""How a job's processes work out a step's gradient together. The loop knows only the interface."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from accelerate import Accelerator
from torch import Tensor

from pet.data.batches import Batch, Examples
from pet.hardware.process_group import ProcessGroup
from pet.hardware.sharding import is_sharded, total_norm
from pet.models.model import Model
from pet.training import gradients
from pet.training.batching import RankBatch, Step, balance, shares
from pet.training.micro_batches import MicroBatches

Loss = Callable[[Batch], Tensor]
"""Runs the model, and gives these rows' part of the mean loss of the step's whole batch."""

Draw = Callable[[int, int], None]
"""Seeds the dropout of a micro-batch, in the process or in the block of that number."""


@dataclass
class Stepper(ABC):
    model: Model
    micro_batches: MicroBatches
    accelerator: Accelerator

    @property
    def group(self) -> ProcessGroup:
        return self.micro_batches.group

    @abstractmethod
    def begin(self, parameters: Sequence[Tensor], updates: bool) -> None:
        """A phase begins in which these get a gradient."""

    @abstractmethod
    def rows_per_pass(self, rows: int) -> float | None:
        """Of a step of so many. None where the user has asked to save memory."""

    @abstractmethod
    def shares(self, train: Sequence[Examples], steps: Iterable[Step]) -> Iterator[RankBatch]: ...

    @abstractmethod
    def backward(self, share: RankBatch, loss: Loss, draw: Draw) -> Tensor:
        """Leave this process's part of the gradient, and return its part of the loss."""

    @abstractmethod
    def all_reduce(self, parameters: Sequence[Tensor], loss: Tensor) -> None:
        """Make those parts whole, in place."""

    @abstractmethod
    def norm(self, parameters: Sequence[Tensor]) -> Tensor:
        """Of their gradients, in whichever processes those are."""


class DataParallel(Stepper):
    """Each process runs the whole model on its share of the rows. A single one has them all."""

    def begin(self, parameters: Sequence[Tensor], updates: bool) -> None:
        if updates:
            self.group.broadcast_tensors([parameter for parameter in parameters if not is_sharded(parameter)])

    def rows_per_pass(self, rows: int) -> float | None:
        own = rows / self.group.size
        return own if self.micro_batches.take_whole(own) else None

    def shares(self, train: Sequence[Examples], steps: Iterable[Step]) -> Iterator[RankBatch]:
        by_length = self.model.pads
        lengths = [examples.tokens.lengths for examples in train]
        balanced = ((part, balance(rows, lengths[part], self.group.size, by_length)) for part, rows in steps)
        return shares(train, balanced, self.group.rank, self.accelerator.device)

    def backward(self, share: RankBatch, loss: Loss, draw: Draw) -> Tensor:
        total = torch.zeros((), device=self.accelerator.device)
        cut = partial(self.micro_batches.cut, self.model)
        for number, (batch, counts) in enumerate(share.micro_batches(self.group.rank, cut)):
            draw(number, self.group.rank)
            part = loss(batch) if counts else loss(batch) / math.inf
            self.accelerator.backward(part)
            total += part.detach()
        return total

    def all_reduce(self, parameters: Sequence[Tensor], loss: Tensor) -> None:
        gradients.all_reduce(parameters, self.group, loss)

    def norm(self, parameters: Sequence[Tensor]) -> Tensor:
        return total_norm(gradients.of(parameters))
