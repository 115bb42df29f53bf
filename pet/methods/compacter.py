"""Compacter: adapters whose matrices are sums of n Kronecker products, W = sum of A_i ⊗ s_i t_iᵀ.

All layers share the small n by n matrices A_i, so each matrix adds only the vectors s_i and t_i.
Karimi Mahabadi et al. 2021, "Compacter: Efficient Low-Rank Hypercomplex Adapter Layers".
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from pydantic import PositiveInt

from pet.errors import UserError
from pet.methods.adapter import Adapter

if TYPE_CHECKING:
    from torch import Tensor, nn

    from pet.models.model import Model


@dataclass
class Compacter(Adapter):
    n: PositiveInt

    runs_in_stages = False  # The shared matrices lie in the first block.

    def attach(self, model: Model) -> None:
        import torch
        from torch import nn

        names = self._layers(model)
        layers: list[Any] = [*map(model.network.get_submodule, names)]
        for name, layer in zip(names, layers, strict=True):
            if (hidden := model.sides(name)[1]) % self.n or self.width % self.n:
                raise UserError(
                    f"peft.n={self.n} must divide both peft.width={self.width} and the hidden size, {hidden}."
                )
            down, up = self._factors(hidden, self.width), self._factors(self.width, hidden)
            nn.init.zeros_(up["t"])
            layer.adapter = nn.ModuleDict({"down": down, "up": up})
            layer.register_forward_hook(partial(_adapted, layers[0].adapter))
        layers[0].adapter.shared = nn.Parameter(torch.randn(self.n, self.n, self.n) / self.n**0.5)

    def _factors(self, inputs: int, outputs: int) -> nn.ParameterDict:
        """Draw them so that the matrix's entries have a variance of 1 / inputs."""
        import torch
        from torch import nn

        s, t = (torch.randn(self.n, side // self.n) / inputs**0.25 for side in (inputs, outputs))
        return nn.ParameterDict({"s": s, "t": t, "bias": torch.zeros(outputs)})

    def knob_values(self, model: Model) -> Sequence[int]:
        return range(self.n, max(self.n, self.ceiling(model)) + 1, self.n)


def _adapted(first: Any, layer: Any, _: Any, output: Tensor) -> Tensor:
    import torch

    def linear(inputs: Tensor, own: nn.ParameterDict) -> Tensor:
        blocks = torch.einsum("iab,ip,iq->bqap", first.shared, own["s"], own["t"])
        return torch.nn.functional.linear(inputs, blocks.flatten(2).flatten(0, 1), own["bias"])

    return output + linear(
        torch.nn.functional.gelu(linear(output, layer.adapter["down"])), layer.adapter["up"]
    )
