"""LoRA-GA: LoRA starts from the leading singular vectors of each weight's gradient, summed over a burn-in.

Its first update then comes as near to that of full fine-tuning as a rank of 2r can.
Wang et al. 2024, "LoRA-GA: Low-Rank Adaptation with Gradient Approximation". The layers are peft's.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from pydantic import PositiveFloat, PositiveInt

from pet.methods.method import Parameters, Phase, Tensors, count
from pet.methods.offset_lora import OffsetLoRA

if TYPE_CHECKING:
    from torch import Tensor

    from pet.models.model import Model


@dataclass
class LoRAGA(OffsetLoRA):
    burn_in: PositiveInt
    gamma: PositiveFloat

    def __post_init__(self) -> None:
        super().__post_init__()
        self._gradients: dict[str, Tensor] = {}

    def before_start(self, model: Model) -> Iterator[Phase]:
        from pet.models.storage import upcasting

        with upcasting((weights := self._weights(model)).values()):
            yield Phase("burn-in", weights, self.burn_in, updates=False, selectable=False)
        for name in self._layers:
            if model.network.get_submodule(name).fan_in_fan_out:
                self._gradients[name] = self._gradients[name].T

    def after_step(self, model: Model, phase: Phase, step: int) -> None:
        import torch

        if not phase.updates:
            for layer, weight in zip(self._layers, phase.parameters.values(), strict=True):
                gradient = torch.zeros_like(weight) if weight.grad is None else weight.grad
                self._gradients[layer] = self._gradients.get(layer, 0) + gradient

    def start(self, layer: str, weight: Tensor, scale: float) -> tuple[Tensor, Tensor]:
        import torch

        left, _, right = torch.linalg.svd(self._gradients.pop(layer), full_matrices=False)
        length = len(weight) ** 0.25 / self.gamma**0.5
        return length * right[: self.r], length * left[:, self.r : 2 * self.r]

    def _weights(self, model: Model) -> Parameters:
        names = [f"{layer}.base_layer.weight" for layer in self._layers]
        return {name: model.network.get_parameter(name) for name in names}

    def reach(self, model: Model) -> Parameters:
        """Include the weights themselves, whose gradients a quantized model lacks."""
        return {**self.parameters(model), **self._weights(model)}

    def state(self, model: Model) -> Tensors:
        return super().state(model) or self._gradients

    def load_state(self, model: Model, state: Tensors) -> None:
        super().load_state(model, state)
        self._gradients = {
            name: state[name].to(model.network.device) for name in self._layers if name in state
        }

    def extra_parameters(self, model: Model) -> int:
        """Count a gradient and its sum for each targeted weight."""
        return 2 * count(self._weights(model))

    def ceiling(self, model: Model) -> int:
        return super().ceiling(model) // 2
