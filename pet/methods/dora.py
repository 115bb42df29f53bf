"""DoRA: LoRA moves the direction of each row of a weight, and the row's length trains as a value of its own.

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
    def peft_config(self, model: Model, layers: list[str]) -> LoraConfig:
        return replace(super().peft_config(model, layers), use_dora=True)
