"""Adapters: a small residual bottleneck follows each attention and feed-forward layer, and only these train.

Each one's last layer starts at zero, so training starts from the pretrained function.
Houlsby et al. 2019, "Parameter-Efficient Transfer Learning for NLP"; after feed-forward layers only, Pfeiffer
et al. 2021, "AdapterFusion".
"""

from __future__ import annotations

from collections import OrderedDict
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from pydantic import PositiveInt

from pet.errors import UserError
from pet.methods.method import Method, Parameters

if TYPE_CHECKING:
    from torch import nn

    from pet.models.model import Model

_ROLES = {"houlsby": ["attention_output", "feed_forward_out"], "pfeiffer": ["feed_forward_out"]}


@dataclass
class Adapter(Method):
    width: PositiveInt
    placement: Literal["houlsby", "pfeiffer"]

    knob = "width"

    def attach(self, model: Model) -> None:
        from torch import nn

        for name in self._layers(model):
            layer = model.network.get_submodule(name)
            layer.adapter = bottleneck(model.sides(name)[1], self.width, nn.GELU())
            layer.register_forward_hook(lambda layer, _, output: output + layer.adapter(output))

    def parameters(self, model: Model) -> Parameters:
        return {name: p for name, p in model.backbone_parameters().items() if ".adapter." in name}

    def ceiling(self, model: Model) -> int:
        return model.narrowest_side(self._layers(model))

    def _layers(self, model: Model) -> list[str]:
        return required_layers(model, _ROLES[self.placement], self.name)


def required_layers(model: Model, roles: list[str], method: str) -> list[str]:
    for role in roles:
        if not model.layers_with_role(role):
            hint = "Try peft=lora peft.targets=all."
            raise UserError(f"peft={method} finds no {role} layer in this architecture. {hint}")
    return model.find_layers(roles)


def bottleneck(hidden: int, width: int, activation: nn.Module) -> nn.Module:
    """Build a bottleneck whose output is zero at the start."""
    from torch import nn

    down, up = nn.Linear(hidden, width), nn.Linear(width, hidden)
    for parameter in (down.bias, up.weight, up.bias):
        nn.init.zeros_(parameter)
    return nn.Sequential(OrderedDict(down=down, activation=activation, up=up))
