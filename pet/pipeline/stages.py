"""A model cut into pipeline stages, as the process sees it that holds one of them."""

from bisect import bisect_right
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from pet.models.placeholders import placeholder
from pet.pipeline.chain import Boundary, Chain


class Stages:
    def __init__(self, chain: Chain, cuts: Sequence[int], number: int) -> None:
        """`cuts` are the first blocks of all stages but the first, and `number` is of this process's own."""
        self.chain = chain
        self.cuts = cuts
        self.number = number
        chain.running = self.own = range(*[0, *cuts, len(chain.blocks)][number : number + 2])

    @property
    def is_last(self) -> bool:
        return self.number == len(self.cuts)

    def takes(self, boundary: Boundary) -> bool:
        return boundary.crosses(self.own.start)

    def gives(self, boundary: Boundary) -> bool:
        return boundary.crosses(self.own.stop)

    def holders(self, model: nn.Module) -> dict[Tensor, tuple[int, ...]]:
        """The stages that have each parameter. All have one that lies in no block."""
        users, blocks = self.chain.users(), range(len(self.chain.blocks))
        return {
            parameter: tuple(
                sorted({bisect_right(self.cuts, block) for block in users.get(parameter, blocks)})
            )
            for parameter in model.parameters()
        }

    def drop_other_stages(self, model: nn.Module, device: torch.device) -> None:
        """The weights of the other stages are never read."""
        for parameter, holders in self.holders(model).items():
            if self.number not in holders:
                parameter.data = placeholder(parameter.shape, device)
