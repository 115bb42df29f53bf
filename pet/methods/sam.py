"""SAM: the weights train whose gradients, summed over a burn-in, have the largest square.

This is the second-order approximation method of Fu et al. 2023, "On the Effectiveness of
Parameter-Efficient Fine-Tuning". It is not sharpness-aware minimisation.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from pet.methods.sparse import BurnIn

if TYPE_CHECKING:
    from torch import Tensor


@dataclass
class SAM(BurnIn):
    def accumulate(self, total: Tensor, gradient: Tensor) -> None:
        total.add_(gradient)

    def score(self, name: str, weight: Tensor) -> Tensor:
        return self.totals.pop(name).abs_()  # This ranks as the square does, and can't underflow.
