"""A step on pipeline stages, in the order that a schedule of `torch.distributed.pipelining` gives.

A schedule wants all its messages of one shape. So each step gets a schedule of its own, its rows are dealt
into micro-batches of like token counts, and a message is filled up to the largest. No block ever
computes on that filling.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn
from torch.distributed.pipelining import PipelineStage, Schedule1F1B, ScheduleGPipe

from pet.config.schema import PipelineSchedule
from pet.data.batches import Batch, Examples
from pet.pipeline.chain import Boundary
from pet.pipeline.stages import Stages
from pet.training import gradients
from pet.training.batching import RankBatch, Step, balance_for_stages, shares
from pet.training.strategies import Draw, Loss, Stepper


@dataclass
class Pipeline(Stepper):
    stages: Stages
    schedule: PipelineSchedule
    rows: int  # Of a micro-batch, on average.
    saves_memory: bool

    def begin(self, parameters: Sequence[Tensor], updates: bool) -> None:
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

    def shares(self, train: Sequence[Examples], steps: Iterable[Step]) -> Iterator[RankBatch]:
        balance = partial(balance_for_stages, self.model, self.rows, self.micro_batches.tokens)
        balanced = ((part, balance(train[part].tokens, rows)) for part, rows in steps)
        return shares(train, balanced, None, self.accelerator.device)

    def backward(self, share: RankBatch, loss: Loss, draw: Draw) -> Tensor:
        stages, group, device = self.stages, self.group, self.accelerator.device
        batches = [*share.batch.split(map(len, share.shards))]
        sizes = self._message_sizes(batches)
        numbers = torch.arange(len(batches))

        def messages(is_wanted: Callable[[Boundary], bool]) -> tuple[Tensor, ...]:
            return tuple(
                torch.empty(size, device=device, requires_grad=boundary.source >= self._first_trained)
                for boundary, size in sizes.items()
                if is_wanted(boundary)
            )

        stage = PipelineStage(
            _OwnPass(stages, batches, sizes, loss, draw),
            group.rank,
            group.size,
            device,
            input_args=messages(stages.takes) or (numbers[:1],),
            output_args=messages(stages.gives) or (torch.empty((), device=device),),
            group=group.devices,
        )
        # With fewer micro-batches than stages there is nothing to interleave, and torch refuses to try.
        order = Schedule1F1B if self.schedule == "1f1b" and len(batches) >= group.size else ScheduleGPipe
        schedule = order(stage, len(batches), loss_fn=lambda own, _: own, scale_grads=False)
        losses: list[Tensor] = []
        try:
            schedule.step(
                *[numbers] * group.is_main,
                number=numbers,
                target=numbers,
                losses=losses,
                return_outputs=False,
            )
        except RuntimeError as error:
            raise error.__cause__ or error from None  # torch wraps it, and so would hide a lack of memory.
        return torch.stack(losses).detach().sum() if losses else torch.zeros((), device=device)

    @torch.no_grad()
    def _message_sizes(self, batches: Sequence[Batch]) -> dict[Boundary, int]:
        """The most values that pass each tap at this stage's ends, by passes in which no layer runs."""
        stages = self.stages
        sizes: dict[Boundary, int] = {}

        def note(boundary: Boundary, states: Tensor) -> Tensor:
            if stages.takes(boundary) or stages.gives(boundary):
                sizes[boundary] = max(sizes.get(boundary, 0), states.numel())
            return states

        for batch in batches:
            with stages.chain.passing(
                range(0), note, stages.own.start if stages.is_last else stages.own.stop
            ):
                self.model(batch)
        return sizes

    def all_reduce(self, parameters: Sequence[Tensor], loss: Tensor) -> None:
        """The copies of a tied weight get one gradient, and so stay the same."""
        for holders, tied in self._tied.items():
            if group := self._groups[holders]:
                gradients.all_reduce(tied, group)
        self.group.all_reduce([loss])

    def norm(self, parameters: Sequence[Tensor]) -> Tensor:
        """Each tensor's comes from the first stage that has it."""
        own = {
            place: parameter.grad
            for place, parameter in enumerate(parameters)
            if parameter.grad is not None and self._holders[parameter][0] == self.group.rank
        }
        norms = torch.zeros(len(parameters), device=self.accelerator.device)
        if own:
            norms[[*own]] = torch.stack(torch._foreach_norm([*own.values()]))
        self.group.all_reduce([norms])
        return norms.norm()


class _OwnPass(nn.Module):
    """From the previous stage's messages to those for the next, or on the last stage to the loss."""

    def __init__(
        self, stages: Stages, batches: Sequence[Batch], sizes: dict[Boundary, int], loss: Loss, draw: Draw
    ) -> None:
        super().__init__()
        self._stages, self._batches, self._sizes, self._loss, self._draw = stages, batches, sizes, loss, draw

    def forward(self, *messages: Tensor, number: Tensor) -> Tensor | tuple[Tensor, ...]:
        stages, taken, given = self._stages, iter(messages), []
        # Each block has dropout of its own, so the run does not depend on where the cuts fall.
        draw = partial(self._draw, int(number))

        def exchange(boundary: Boundary, states: Tensor) -> Tensor:
            if stages.takes(boundary):
                states = next(taken)[: states.numel()].view(states.shape)
            if stages.gives(boundary):
                given.append(
                    nn.functional.pad(states.float().flatten(), (0, self._sizes[boundary] - states.numel()))
                )
            if boundary.source + 1 in stages.own:
                draw(boundary.source + 1)
            return states

        draw(0)
        with stages.chain.passing(stages.own, exchange, stages.own.stop):
            return self._loss(self._batches[int(number)])
        return tuple(given)
