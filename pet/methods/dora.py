"""DoRA: LoRA moves the direction of each row of a weight, and the row's length trains separately.

Liu et al. 2024, "DoRA: Weight-Decomposed Low-Rank Adaptation". The layers are peft's.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from pet.methods.lora import LoRA

if TYPE_CHECKING:
    from peft import LoraConfig

    from pet.models.model import Model


@dataclass
class DoRA(LoRA):
    merges = True

    def attach(self, model: Model) -> None:
        super().attach(model)
        for layer in map(model.network.get_submodule, self._layers):
            # peft measures the rows in low precision, and so would not start as the pretrained function.
            if (weight := layer.base_layer.weight.detach()).itemsize == 2:
                lengths = weight.float().norm(dim=0 if layer.fan_in_fan_out else 1)
                layer.lora_magnitude_vector["default"].weight.data = lengths

    def peft_config(self, model: Model, layers: list[str]) -> LoraConfig:
        return replace(super().peft_config(model, layers), use_dora=True)
