"""Parallel adapters: a bottleneck runs beside each feed-forward layer, and its scaled output is added.

He et al. 2022, "Towards a Unified View of Parameter-Efficient Transfer Learning".
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from pydantic import PositiveFloat, PositiveInt

from pet.methods.adapter import bottleneck, required_layers
from pet.methods.method import Method, Parameters

if TYPE_CHECKING:
    from torch import Tensor

    from pet.models.model import Model


@dataclass
class ParallelAdapter(Method):
    width: PositiveInt
    scale: PositiveFloat

    knob = "width"

    def attach(self, model: Model) -> None:
        from torch import nn

        for first, last in self._sublayers(model):
            layer = model.network.get_submodule(last)
            layer.adapter = bottleneck(model.sides(last)[1], self.width, nn.ReLU())
            self._connect(model.network.get_submodule(first), layer)

    def _connect(self, first: Any, last: Any) -> None:
        """Carry the input of the feed-forward layer's first matmul to its last."""
        carried: dict[str, Tensor] = {}
        first.register_forward_pre_hook(lambda _, inputs: carried.update(input=inputs[0]))
        last.register_forward_hook(lambda _, __, out: out + self.scale * last.adapter(carried.pop("input")))

    def parameters(self, model: Model) -> Parameters:
        return {name: p for name, p in model.backbone_parameters().items() if ".adapter." in name}

    def ceiling(self, model: Model) -> int:
        return model.narrowest_side(last for _, last in self._sublayers(model))

    def _sublayers(self, model: Model) -> list[tuple[str, str]]:
        """Pair each feed-forward layer's last linear layer with a first one. Gated layers have two."""
        firsts = required_layers(model, ["feed_forward_in"], self.name)
        lasts = required_layers(model, ["feed_forward_out"], self.name)
        return [*zip(firsts[:: max(1, len(firsts) // len(lasts))], lasts, strict=True)]
