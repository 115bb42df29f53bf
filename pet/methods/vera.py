"""VeRA: all layers share one frozen random pair of thin matrices, and each trains two vectors that scale it.

Kopiczko et al. 2024, "VeRA: Vector-based Random Matrix Adaptation". The layers are peft's.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from pydantic import PositiveFloat, PositiveInt

from pet.config.values import Probability
from pet.methods.peft_layers import PeftLayers

if TYPE_CHECKING:
    from peft import VeraConfig

    from pet.models.model import Model


@dataclass
class VeRA(PeftLayers):
    r: PositiveInt
    d_initial: PositiveFloat
    dropout: Probability

    knob = "r"

    def ceiling(self, model: Model) -> int:
        """Return the paper's largest rank. One beyond the side of the matrix still adds parameters."""
        return 1024

    def peft_config(self, model: Model, layers: list[str]) -> VeraConfig:
        import torch
        from peft import VeraConfig

        return VeraConfig(
            r=self.r,
            d_initial=self.d_initial,
            vera_dropout=self.dropout,
            # peft's fixed default would give every seed the same matrices.
            projection_prng_key=int(torch.randint(2**31, ())),
            target_modules=layers,
        )
