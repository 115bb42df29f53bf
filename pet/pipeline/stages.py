"""A model cut into pipeline stages, as the process sees it that holds some of them."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from pet.hardware.process_group import ProcessGroup
from pet.models.placeholders import placeholder
from pet.pipeline.chain import Boundary, Chain


class Stage(NamedTuple):
    number: int
    blocks: range

    def takes(self, boundary: Boundary) -> bool:
        return boundary.crosses(self.blocks.start)

    def gives(self, boundary: Boundary) -> bool:
        return boundary.crosses(self.blocks.stop)


class Stages:
    def __init__(self, chain: Chain, cuts: Sequence[int], rank: int, processes: int) -> None:
        """Take the first blocks of all stages but the first. The processes get the stages in turn."""
        self.chain, self.cuts, self._rank, self._processes = chain, cuts, rank, processes
        ends = pairwise([0, *cuts, len(chain.blocks)])
        self.own = [Stage(number, range(*pair)) for number, pair in enumerate(ends)][rank::processes]
        chain.running = {block for stage in self.own for block in stage.blocks}

    @property
    def is_last(self) -> bool:
        return self._rank == self._processes - 1

    def holders(self, model: nn.Module) -> dict[Tensor, tuple[int, ...]]:
        """Find the processes that have each parameter. All have one that lies in no block."""
        users, blocks = self.chain.users(), range(len(self.chain.blocks))
        return {
            parameter: tuple(
                sorted(
                    {
                        bisect_right(self.cuts, block) % self._processes
                        for block in users.get(parameter, blocks)
                    }
                )
            )
            for parameter in model.parameters()
        }

    def drop_other_stages(self, model: nn.Module, device: torch.device) -> None:
        """Replace the weights of the other stages by placeholders, so that they are never read."""
        for parameter, holders in self.holders(model).items():
            if self._rank not in holders:
                parameter.data = placeholder(parameter.shape, device)


def relay_inference(stages: Stages, network: Any, group: ProcessGroup) -> None:
    """Have all stages run the same pass outside training, each sending its states on when it has them.

    Only the last stage gets true logits. In generation it shares them, so that all choose the same tokens.
    """

    def send_and_receive(boundary: Boundary, states: Tensor) -> Tensor:
        for stage in stages.own:
            if stage.takes(boundary):
                states = torch.empty(states.shape, device=states.device)
                torch.distributed.recv(states, (group.rank - 1) % group.size, group.devices)
            if stage.gives(boundary):
                torch.distributed.send(
                    states.float().contiguous(), (group.rank + 1) % group.size, group.devices
                )
        return states

    def share_logits(_: Any, __: Any, output: Any) -> None:
        output.logits = output.logits[:, -1:].to(torch.float32, copy=True).contiguous()
        torch.distributed.broadcast(output.logits, group.size - 1, group.devices)

    def generate_together(generate: Callable[..., Any], **inputs: Any) -> Any:
        with network.register_forward_hook(share_logits):
            return generate(**inputs)

    stages.chain.visit = send_and_receive
    if network.can_generate():
        network.generate = partial(generate_together, network.generate)
