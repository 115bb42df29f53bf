"""OLoRA: LoRA starts from the first columns of Q and the first rows of R, where the weight is QR.

Büyükakyüz 2024, "OLoRA: Orthonormal Low-Rank Adaptation of Large Language Models". The layers are peft's.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from pet.methods.offset_lora import OffsetLoRA

if TYPE_CHECKING:
    from torch import Tensor


@dataclass
class OLoRA(OffsetLoRA):
    def start(self, layer: str, weight: Tensor, scale: float) -> tuple[Tensor, Tensor]:
        import torch

        # The first columns of Q depend only on the first columns of the weight.
        basis = torch.linalg.qr(weight[:, : self.r]).Q
        return basis.T @ weight, basis
