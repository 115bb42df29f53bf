"""PiSSA: LoRA starts from each weight's leading singular vectors, and the rest of the weight stays frozen.

Meng et al. 2024, "PiSSA: Principal Singular Values and Singular Vectors Adaptation of Large Language Models".
The layers are peft's.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from pet.methods.offset_lora import OffsetLoRA

if TYPE_CHECKING:
    from torch import Tensor


@dataclass
class PiSSA(OffsetLoRA):
    def start(self, layer: str, weight: Tensor, scale: float) -> tuple[Tensor, Tensor]:
        import torch

        left, values, right = torch.linalg.svd(weight, full_matrices=False)
        roots = (values[: self.r] / scale).sqrt()
        return roots[:, None] * right[: self.r], left[:, : self.r] * roots
