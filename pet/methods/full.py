"""Full fine-tuning: every weight trains.

This is the baseline that the other methods hope to match (Devlin et al. 2019, "BERT").
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from pet.methods.method import Method, Parameters

if TYPE_CHECKING:
    from pet.models.model import Model


@dataclass
class Full(Method):
    head_follows_lr = True

    def parameters(self, model: Model) -> Parameters:
        return model.backbone_parameters()
