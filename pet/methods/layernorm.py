"""Only the normalisation layers train: their gains, and their biases where they have any.

Qi et al. 2022, "Parameter-Efficient Tuning on Layer Normalization for Pre-trained Language Models".
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from pet.errors import UserError
from pet.methods.method import Method, Parameters

if TYPE_CHECKING:
    from pet.models.model import Model


@dataclass
class LayerNorm(Method):
    def parameters(self, model: Model) -> Parameters:
        if norms := model.parameters_of(model.architecture.norms):
            return norms
        raise UserError("peft=layernorm finds no normalisation weights in this model. Try peft=lora.")
