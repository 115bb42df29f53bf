"""The pretrained weights of largest absolute value train.

This is the criterion of magnitude pruning (Han et al. 2015, "Learning both Weights and Connections for
Efficient Neural Networks"), applied before any training.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from pet.methods.sparse import Sparse

if TYPE_CHECKING:
    from torch import Tensor


@dataclass
class Magnitude(Sparse):
    def score(self, name: str, weight: Tensor) -> Tensor:
        return weight.abs()
