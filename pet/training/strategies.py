"""Strategies: how a job's processes share a model and its work. Each is applied to the model from outside."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor

from pet.config.schema import Config
from pet.data.batches import Batch, Examples, prefetched
from pet.errors import UserError
from pet.hardware.devices import Hardware
from pet.hardware.placement import Placement
from pet.hardware.process_group import ProcessGroup
from pet.hardware.sharding import is_sharded, shard, total_norm
from pet.methods import Method
from pet.models.model import Model
from pet.tasks import Inference
from pet.training import gradients
from pet.training.batching import RankBatch, Step, balance, inference_batches, rank_batches
from pet.training.micro_batches import MicroBatches

Loss = Callable[[Batch], Tensor]
"""A loss runs the model, and gives these rows' part of the mean loss of the step's whole batch."""

SeedDropout = Callable[[int, int], None]
"""This seeds the dropout of a micro-batch, in the process or in the block of that number."""


@dataclass
class Strategy(ABC):
    micro_batches: MicroBatches
    device: torch.device
    model: Model = field(init=False)  # `apply` sets this.

    splits_model: ClassVar[bool] = False  # If so, a process holds only a part of the weights.

    @property
    def group(self) -> ProcessGroup:
        return self.micro_batches.group

    @staticmethod  # noqa: B027
    def check(meta_model: Model, method: Method, config: Config, hardware: Hardware) -> None:
        """Raise UserError for a job that it can't run. The method is attached to the model."""

    def apply(self, model: Model, method: Method) -> None:
        """Put this process's part of the model on its device."""
        self.model = model
        self._place(Placement(model, method.parameters(model).values(), self.device))

    def _place(self, placement: Placement) -> None:
        placement.move_model()

    def describe(self) -> dict[str, Any]:
        """Return what a run's result records of it, besides the number of processes."""
        return {}

    @abstractmethod
    def begin_phase(self, parameters: Sequence[Tensor], updates: bool) -> None:
        """Prepare for a phase in which these get a gradient."""

    @abstractmethod
    def rows_per_pass(self, rows: int) -> float | None:
        """Say how many of a step's rows go through at once, or return None if memory is being saved."""

    @abstractmethod
    def batches(self, train: Sequence[Examples], steps: Iterable[Step]) -> Iterator[RankBatch]: ...

    @abstractmethod
    def backward(
        self, batch: RankBatch, loss: Loss, seed: SeedDropout, backward: Callable[[Tensor], None]
    ) -> Tensor:
        """Leave this process's part of the gradient, and return its part of the loss."""

    @abstractmethod
    def all_reduce(self, parameters: Sequence[Tensor], loss: Tensor) -> None:
        """Add those parts up, in place."""

    @abstractmethod
    def norm(self, parameters: Sequence[Tensor]) -> Tensor:
        """Return the norm of their gradients, in whichever processes those are."""

    @abstractmethod
    def state(self, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Give the main process the whole tensors. The others get none, and must call this all the same."""

    def predict(
        self, infer: Callable[[Batch], Inference], examples: Examples, rows: Sequence[int]
    ) -> list[tuple[list[int], Inference]]:
        """Give every process each batch's positions and its results. The batches are a single process's."""
        own = self.micro_batches.attempt(partial(self._predict_own, infer, examples, rows))
        return [*chain(*self.group.all_gather(own))]

    @torch.no_grad()
    def _predict_own(
        self, infer: Callable[[Batch], Inference], examples: Examples, rows: Sequence[int]
    ) -> list[tuple[list[int], Inference]]:
        kept, others = self._own_batches(
            [*inference_batches(self.model.eval(), examples, rows, self.micro_batches)]
        )
        batches = prefetched(examples.batch(each, self.device) for each in [*kept, *others])
        with self.model.generator.sharing_a_search():
            results = [*map(infer, batches)]
        return [(positions, result.on_host()) for positions, result in zip(kept, results, strict=False)]

    @abstractmethod
    def _own_batches(self, batches: list[list[int]]) -> tuple[list[list[int]], list[list[int]]]:
        """Return the batches whose results this process has, and those that it runs only for the others."""


class DataParallel(Strategy):
    """Each process runs the whole model on its share of the rows. A single one has them all."""

    def begin_phase(self, parameters: Sequence[Tensor], updates: bool) -> None:
        if updates:
            self.group.broadcast_tensors([parameter for parameter in parameters if not is_sharded(parameter)])

    def rows_per_pass(self, rows: int) -> float | None:
        own = rows / self.group.size
        return own if self.micro_batches.take_whole(own) else None

    def batches(self, train: Sequence[Examples], steps: Iterable[Step]) -> Iterator[RankBatch]:
        size, pads = self.group.size, self.model.passes.pads
        balanced = ((index, balance(rows, train[index].tokens.lengths, size, pads)) for index, rows in steps)
        return rank_batches(train, balanced, self.group.rank, self.device)

    def backward(
        self, batch: RankBatch, loss: Loss, seed: SeedDropout, backward: Callable[[Tensor], None]
    ) -> Tensor:
        total, cut = torch.zeros((), device=self.device), partial(self.micro_batches.cut, self.model)
        sizes = [cut([row.sequences for row in shard]) if shard else [] for shard in batch.shards]
        own = [*batch.batch.split(sizes[self.group.rank])]
        # A sharded pass needs every process, so one that has run out of rows repeats one for nothing.
        for number in range(max(map(len, sizes))):
            seed(number, self.group.rank)
            part = loss(own[number]) if number < len(own) else 0 * loss(next(batch.batch.split([1])))
            backward(part)
            total += part.detach()
        return total

    def all_reduce(self, parameters: Sequence[Tensor], loss: Tensor) -> None:
        gradients.all_reduce(parameters, self.group, loss)

    def norm(self, parameters: Sequence[Tensor]) -> Tensor:
        return total_norm(gradients.of(parameters))

    def state(self, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        detached = ((name, tensor.detach()) for name, tensor in tensors.items())
        wholes = ((name, t.full_tensor().cpu() if isinstance(t, DTensor) else t) for name, t in detached)
        return {name: whole for name, whole in wholes if self.group.is_main}

    def _own_batches(self, batches: list[list[int]]) -> tuple[list[list[int]], list[list[int]]]:
        own = batches[self.group.rank :: self.group.size]
        return own, [batches[0][:1]] if len(own) * self.group.size < len(batches) else []


class FullySharded(DataParallel):
    """Each process also holds only a slice of every pretrained matrix."""

    splits_model = True

    @staticmethod
    def check(meta_model: Model, method: Method, config: Config, hardware: Hardware) -> None:
        hint = "Use hardware=ddp"
        if not method.runs_sharded:
            raise UserError(
                f"peft={method.name} works on whole pretrained matrices, which hardware=fsdp cuts up. {hint}."
            )
        if config.model.quantize:
            raise UserError(f"hardware=fsdp can't cut up quantized weights. {hint}, or model.dtype=bf16.")
        if config.train.micro_batch_size == "auto":
            raise UserError(
                f"hardware=fsdp can't retry with less memory. {hint}, or set train.micro_batch_size."
            )
        if {*meta_model.pretrained_matrices()} & {*method.parameters(meta_model).values()}:
            optimizers = {config.optimizer.name, *(entry.optimizer for entry in config.train.regime)}
            for name in optimizers & {"adafactor", "muon"}:
                raise UserError(f"{name} can't update sharded matrices. {hint}, or optimizer=adamw.")
            if hardware.precision == "fp16":
                raise UserError(f"fp16 can't train sharded matrices. {hint}, or another hardware.precision.")

    def apply(self, model: Model, method: Method) -> None:
        model.train_only([*method.parameters(model).values(), *model.always_trained().values()])
        super().apply(model, method)

    def _place(self, placement: Placement) -> None:
        shard(self.model, self.group, placement)

    def rows_per_pass(self, rows: int) -> None:
        return None
