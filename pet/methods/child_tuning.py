"""Child-Tuning: the weights of largest Fisher information train, by squared gradients summed over a burn-in.

This is the task-driven variant of Xu et al. 2021, "Raise a Child in Large Language Model".
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from pet.methods.sparse import BurnIn

if TYPE_CHECKING:
    from torch import Tensor


@dataclass
class ChildTuning(BurnIn):
    def accumulate(self, total: Tensor, gradient: Tensor) -> None:
        total.addcmul_(gradient, gradient)

    def score(self, name: str, weight: Tensor) -> Tensor:
        return self.totals.pop(name)
