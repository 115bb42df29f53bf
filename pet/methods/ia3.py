"""(IA)³: trained vectors scale the keys, the values and the inner activations of each feed-forward layer.

Liu et al. 2022, "Few-Shot Parameter-Efficient Fine-Tuning is Better and Cheaper than In-Context Learning".
The layers are peft's.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from pet.methods.peft_layers import PeftLayers

if TYPE_CHECKING:
    from peft import IA3Config

    from pet.models.model import Model


@dataclass
class IA3(PeftLayers):
    def peft_config(self, model: Model, layers: list[str]) -> IA3Config:
        from peft import IA3Config

        # peft scales the inputs of these layers, and the outputs of all others.
        inner = [name for name in model.layers_with_role("feed_forward_out") if name in layers]
        return IA3Config(target_modules=layers, feedforward_modules=inner)
