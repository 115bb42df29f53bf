"""OFT: a block-diagonal orthogonal matrix rotates each targeted layer's input, and only the rotation trains.

Qiu et al. 2023, "Controlling Text-to-Image Diffusion by Orthogonal Finetuning". The layers are peft's, which
compute each block's Cayley transform by five terms of its Neumann series.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from pet.errors import UserError
from pet.methods.peft_layers import PeftLayers

if TYPE_CHECKING:
    from peft import OFTConfig

    from pet.models.model import Model


@dataclass
class OFT(PeftLayers):
    block_size: Annotated[int, Field(ge=2)]

    knob = "block_size"

    def knob_values(self, model: Model) -> Sequence[int]:
        """List the sizes that divide the input of every targeted layer."""
        common = math.gcd(*(model.sides(layer)[0] for layer in model.find_layers(self.targets)))
        return [size for size in range(2, common + 1) if common % size == 0] or [2]

    def peft_config(self, model: Model, layers: list[str]) -> OFTConfig:
        from peft import OFTConfig

        self._require_linear(model, layers)
        if any(model.sides(layer)[0] % self.block_size for layer in layers):
            raise UserError(
                f"peft.block_size={self.block_size} does not divide the input of every targeted layer. "
                f"Use one of {', '.join(map(str, self.knob_values(model)))}."
            )
        return OFTConfig(oft_block_size=self.block_size, target_modules=layers)
