"""L2-SP: every weight trains, under a penalty on its squared distance from the pretrained value.

Li et al. 2018, "Explicit Inductive Bias for Transfer Learning with Convolutional Networks".
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from pydantic import NonNegativeFloat

from pet.methods.full import Full
from pet.methods.method import Phase

if TYPE_CHECKING:
    from torch import Tensor

    from pet.models.model import Model


@dataclass
class L2SP(Full):
    strength: NonNegativeFloat

    def phases(self, model: Model, steps: int, steps_per_epoch: int) -> Iterator[Phase]:
        self._pretrained = {name: weight.detach().clone() for name, weight in self.parameters(model).items()}
        return super().phases(model, steps, steps_per_epoch)

    def extra_parameters(self, model: Model) -> int:
        return model.backbone_size  # It keeps a copy of the pretrained weights.

    def penalty(self, model: Model, phase: Phase) -> Tensor:
        import torch
        from torch.nn.functional import mse_loss

        squares = [mse_loss(w, self._pretrained[n], reduction="sum") for n, w in phase.parameters.items()]
        return self.strength / 2 * torch.stack(squares).sum()
