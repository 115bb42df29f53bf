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
            layer, (_, hidden) = model.network.get_submodule(name), model.sides(name)
            down, up = nn.Linear(hidden, self.width), nn.Linear(self.width, hidden)
            for parameter in (down.bias, up.weight, up.bias):
                nn.init.zeros_(parameter)
            layer.adapter = nn.Sequential(OrderedDict(down=down, activation=nn.GELU(), up=up))
            layer.register_forward_hook(lambda layer, _, output: output + layer.adapter(output))

    def parameters(self, model: Model) -> Parameters:
        return {name: p for name, p in model.backbone_parameters().items() if ".adapter." in name}

    def ceiling(self, model: Model) -> int:
        return model.narrowest_side(self._layers(model))

    def _layers(self, model: Model) -> list[str]:
        for role in _ROLES[self.placement]:
            if not model.layers_with_role(role):
                hint = "Try peft=lora peft.targets=all."
                raise UserError(f"peft=adapter finds no {role} layer in this architecture. {hint}")
        return model.find_layers(_ROLES[self.placement])
