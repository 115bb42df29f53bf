"""MiSS: a weight's update is one trained shard of r columns, repeated across the whole matrix.

Kang 2024, "MiSS: Revisiting the Trade-off in LoRA with an Efficient Shard-Sharing Structure". The layers are
peft's.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from pydantic import PositiveInt

from pet.methods.peft_layers import PeftLayers

if TYPE_CHECKING:
    from peft import MissConfig

    from pet.models.model import Model


@dataclass
class MiSS(PeftLayers):
    r: PositiveInt

    knob = "r"

    def peft_config(self, model: Model, layers: list[str]) -> MissConfig:
        from peft import MissConfig

        self._require_linear(model, layers)
        self._require_rank(model, self.r)
        return MissConfig(r=self.r, target_modules=layers)
