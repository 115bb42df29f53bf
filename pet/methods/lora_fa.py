"""LoRA-FA: LoRA's A stays frozen at its random start, and only B trains.

A's rows are orthonormal, so the paper's correction of B's gradient by the inverse of AAᵀ is the identity.
Zhang et al. 2023, "LoRA-FA: Memory-efficient Low-rank Adaptation for Large Language Models Fine-tuning". The
layers are peft's.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from pet.methods.lora import LoRA, factors
from pet.methods.method import Size, count

if TYPE_CHECKING:
    from pet.models.model import Model


@dataclass
class LoRAFA(LoRA):
    def wrap(self, model: Model) -> Any:
        from torch import nn

        wrapper = super().wrap(model)
        for layer in self._layers:
            down, _ = factors(model, layer)
            # The values are drawn on the host, since a GPU would draw others.
            drawn = nn.init.orthogonal_(down.new_empty(down.shape, device="meta" if down.is_meta else "cpu"))
            down.requires_grad_(False).copy_(drawn)
        return wrapper

    def size(self, model: Model) -> Size:
        trainable = count(self.parameters(model))
        return Size(trainable, trainable, count(self.delta(model)))
