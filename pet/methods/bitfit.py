"""BitFit: every bias of the backbone trains, and no weight matrix does.

Ben Zaken et al. 2022, "BitFit: Simple Parameter-efficient Fine-tuning for Transformer-based Masked
Language-models".
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from pet.errors import UserError
from pet.methods.method import Method, Parameters

if TYPE_CHECKING:
    from pet.models.model import Model


@dataclass
class BitFit(Method):
    def parameters(self, model: Model) -> Parameters:
        biases = {name: p for name, p in model.backbone_parameters().items() if name.endswith(".bias")}
        if not biases:
            raise UserError("peft=bitfit trains biases, and this model has none. Try peft=lora.")
        return biases
