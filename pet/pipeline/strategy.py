"""A step on pipeline stages, in the order that a schedule of `torch.distributed.pipelining` gives.

A schedule wants all its messages of one shape. So each step gets a schedule of its own, its rows are dealt
into micro-batches of like token counts, and a message is filled up to the largest. No block ever
computes on that filling.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributed.pipelining import (
    PipelineStage,
    Schedule1F1B,
    ScheduleGPipe,
    ScheduleInterleaved1F1B,
    ScheduleLoopedBFS,
)

from pet.config.schema import Config, PipelineSchedule
from pet.data.batches import Batch, Examples
from pet.errors import UserError
from pet.hardware.devices import Hardware
from pet.hardware.placement import Placement
from pet.methods import Method
from pet.models.model import Model
from pet.models.placeholders import is_placeholder
from pet.pipeline.batching import balance_for_stages
from pet.pipeline.chain import Boundary, Chain, block_names
from pet.pipeline.cuts import numbered
from pet.pipeline.schedules import can_interleave
from pet.pipeline.stages import Stage, Stages, relay_inference
from pet.training import gradients
from pet.training.batching import RankBatch, Step, rank_batches
from pet.training.strategies import Loss, SeedDropout, Strategy


@dataclass
class Pipeline(Strategy):
    cuts: Sequence[int]
    schedule: PipelineSchedule
    rows: int  # A micro-batch has so many on average.
    saves_memory: bool

    splits_model = True

    @staticmethod
    def check(meta_model: Model, method: Method, config: Config, hardware: Hardware) -> None:
        drops = [
            key for key, value in meta_model.network.config.to_dict().items() if "layerdrop" in key and value
        ]
        reasons = {
            f"run peft={method.name}, which works across the blocks. Use hardware=ddp, or another method": (
                not method.runs_in_stages
            ),
            "load only a stage of quantized weights. Use model.dtype=bf16": config.model.quantize,
            "repeat a pass that ran out of memory. Give train.micro_batch_size a number": (
                config.train.micro_batch_size == "auto"
            ),
            "scale the loss for fp16. Use hardware.precision=bf16 or fp32": hardware.precision == "fp16",
            "compile a stage. Drop hardware.compile": config.hardware.compile,
            "send between two stages on one GPU. Name each in hardware.devices once": (
                hardware.gpu and hardware.backend != "nccl"
            ),
            f"drop layers at random. Set {' '.join(f'+model.config.{key}=0' for key in drops)}": drops,
        }
        for reason, holds in reasons.items():
            if holds:
                raise UserError(f"hardware=pipeline can't {reason}.")
        numbered(config.hardware, block_names(meta_model), hardware.processes)

    def _place(self, placement: Placement) -> None:
        self.stages = Stages(Chain(self.model.passes), self.cuts, self.group.rank, self.group.size)
        self.stages.drop_other_stages(self.model, self.device)
        placement.move_model()
        relay_inference(self.stages, self.model.network, self.group)

    def describe(self) -> dict[str, Any]:
        return {"cuts": [self.stages.chain.blocks[cut].name for cut in self.cuts]}

    def state(self, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        group, wholes = self.group, {}
        own = {name: tensor.detach() for name, tensor in tensors.items() if not is_placeholder(tensor)}
        senders = {
            name: rank for rank, names in reversed([*enumerate(group.all_gather([*own]))]) for name in names
        }
        for name, sender in senders.items():
            whole = group.send_to_main(own[name].cpu() if sender == group.rank else Tensor(), sender)
            if group.is_main:
                wholes[name] = whole
        return wholes

    def _own_batches(self, batches: list[list[int]]) -> tuple[list[list[int]], list[list[int]]]:
        return (batches, []) if self.stages.is_last else ([], batches)

    def begin_phase(self, parameters: Sequence[Tensor], updates: bool) -> None:
        self._holders = self.stages.holders(self.model)
        users = self.stages.chain.users()
        # No gradient goes further back than this block.
        self._first_trained = min(users.get(parameter, [0])[0] for parameter in parameters)
        self._tied: dict[tuple[int, ...], list[Tensor]] = {}
        for parameter in parameters:
            if len(holders := self._holders[parameter]) > 1:
                self._tied.setdefault(holders, []).append(parameter)
        self._groups = {holders: self.group.subgroup(holders) for holders in self._tied}

    def rows_per_pass(self, rows: int) -> float | None:
        return None if self.saves_memory else self.rows

    def batches(self, train: Sequence[Examples], steps: Iterable[Step]) -> Iterator[RankBatch]:
        divide = partial(
            balance_for_stages, self.group.size, self.model, self.rows, self.micro_batches.tokens
        )
        return rank_batches(
            train, ((i, divide(train[i].tokens, rows)) for i, rows in steps), None, self.device
        )

    def backward(
        self, batch: RankBatch, loss: Loss, seed: SeedDropout, backward: Callable[[Tensor], None]
    ) -> Tensor:
        stages, group, device = self.stages, self.group, self.device
        batches = [*batch.batch.split(map(len, batch.shards))]
        sizes = self._message_sizes(batches)
        numbers = torch.arange(len(batches))

        def messages(is_wanted: Callable[[Boundary], bool]) -> tuple[Tensor, ...]:
            return tuple(
                torch.empty(size, device=device, requires_grad=boundary.source >= self._first_trained)
                for boundary, size in sizes.items()
                if is_wanted(boundary)
            )

        own = [
            PipelineStage(
                _OwnPass(stages.chain, stage, batches, sizes, loss, seed),
                stage.number,
                len(self.cuts) + 1,
                device,
                input_args=messages(stage.takes) or (numbers[:1],),
                output_args=messages(stage.gives) or (torch.empty((), device=device),),
                group=group.devices,
            )
            for stage in stages.own
        ]
        schedule = self._schedule_for(own, len(batches))(
            len(batches), loss_fn=lambda found, _: found, scale_grads=False
        )
        losses: list[Tensor] = []
        first_inputs = [numbers] if group.is_main else []
        try:
            schedule.step(*first_inputs, number=numbers, target=numbers, losses=losses, return_outputs=False)
        except RuntimeError as error:
            raise error.__cause__ or error from None  # torch wraps it, and so would hide a lack of memory.
        return torch.stack(losses).detach().sum() if losses else torch.zeros((), device=device)

    def _schedule_for(self, own: list[PipelineStage], count: int) -> Callable[..., Any]:
        """Choose 1F1B if that is asked for, unless torch refuses it for so many micro-batches."""
        if len(own) == 1:
            alternates = self.schedule == "1f1b" and count >= self.group.size
            return partial(Schedule1F1B if alternates else ScheduleGPipe, own[0])
        alternates = self.schedule == "1f1b" and can_interleave(count, self.group.size)
        return partial(ScheduleInterleaved1F1B if alternates else ScheduleLoopedBFS, [*own])

    @torch.no_grad()
    def _message_sizes(self, batches: Sequence[Batch]) -> dict[Boundary, int]:
        """Find the largest message at each of this process's boundaries, by passes in which no layer runs."""
        stages, last = self.stages, self.stages.own[-1].blocks
        sizes: dict[Boundary, int] = {}

        def note(boundary: Boundary, states: Tensor) -> Tensor:
            if any(stage.takes(boundary) or stage.gives(boundary) for stage in stages.own):
                sizes[boundary] = max(sizes.get(boundary, 0), states.numel())
            return states

        for batch in batches:
            with stages.chain.passing(range(0), note, last.start if stages.is_last else last.stop):
                self.model(batch)
        return sizes

    def all_reduce(self, parameters: Sequence[Tensor], loss: Tensor) -> None:
        """Give the copies of a tied weight one gradient, so that they stay the same."""
        for holders, tied in self._tied.items():
            if group := self._groups[holders]:
                gradients.all_reduce(tied, group)
        self.group.all_reduce([loss])

    def norm(self, parameters: Sequence[Tensor]) -> Tensor:
        """Take each tensor's norm from the first stage that has it."""
        own = {
            place: parameter.grad
            for place, parameter in enumerate(parameters)
            if parameter.grad is not None and self._holders[parameter][0] == self.group.rank
        }
        norms = torch.zeros(len(parameters), device=self.device)
        if own:
            norms[[*own]] = torch.stack([gradient.norm() for gradient in own.values()])
        self.group.all_reduce([norms])
        return norms.norm()


class _OwnPass(nn.Module):
    """This maps the previous stage's messages to those for the next, or on the last stage to the loss."""

    def __init__(
        self,
        chain: Chain,
        stage: Stage,
        batches: Sequence[Batch],
        sizes: dict[Boundary, int],
        loss: Loss,
        seed: SeedDropout,
    ) -> None:
        super().__init__()
        self._chain, self._stage, self._batches = chain, stage, batches
        self._sizes, self._loss, self._seed = sizes, loss, seed

    def forward(self, *messages: Tensor, number: Tensor) -> Tensor | tuple[Tensor, ...]:
        stage, taken, given = self._stage, iter(messages), []
        # Each block has dropout of its own, so the run does not depend on where the cuts fall.
        seed = partial(self._seed, int(number))

        def exchange(boundary: Boundary, states: Tensor) -> Tensor:
            if stage.takes(boundary):
                states = next(taken)[: states.numel()].view(states.shape)
            if stage.gives(boundary):
                given.append(
                    nn.functional.pad(states.float().flatten(), (0, self._sizes[boundary] - states.numel()))
                )
            if boundary.source + 1 in stage.blocks:
                seed(boundary.source + 1)
            return states

        seed(0)
        with self._chain.passing(stage.blocks, exchange, stage.blocks.stop):
            return self._loss(self._batches[int(number)])
        return tuple(given)
