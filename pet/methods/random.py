"""A fixed random set of weights trains.

This is the baseline for every cleverer choice (Fu et al. 2023, "On the Effectiveness of Parameter-Efficient
Fine-Tuning").
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from pet.methods.sparse import Sparse

if TYPE_CHECKING:
    from torch import Tensor


@dataclass
class Random(Sparse):
    def score(self, name: str, weight: Tensor) -> Tensor:
        import torch

        # The scores are drawn on the CPU, so that a seed chooses the same weights on any device.
        return torch.rand(weight.shape)
