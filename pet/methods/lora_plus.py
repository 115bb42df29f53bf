"""LoRA+: LoRA's B, which starts at zero, trains at a higher learning rate than its A.

Hayou et al. 2024, "LoRA+: Efficient Low Rank Adaptation of Large Models". The layers are peft's.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from pydantic import PositiveFloat

from pet.methods.lora import LoRA, factors

if TYPE_CHECKING:
    from pet.models.model import Model


@dataclass
class LoRAPlus(LoRA):
    ratio: PositiveFloat

    merges = True

    def attach(self, model: Model) -> None:
        super().attach(model)
        for layer in self._layers:
            model.lr_factors[factors(model, layer)[1]] = self.ratio
