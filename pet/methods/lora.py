"""LoRA: each targeted weight W acts as W + (alpha / r) BA, where only the thin matrices A and B train.

B starts at zero, so training starts from the pretrained function.
Hu et al. 2022, "LoRA: Low-Rank Adaptation of Large Language Models". The layers are peft's.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self

from pydantic import PositiveFloat, PositiveInt

from pet.config.values import Probability
from pet.methods.peft_layers import PeftLayers

if TYPE_CHECKING:
    from peft import LoraConfig
    from torch import Tensor
    from torch.nn import Parameter

    from pet.models.model import Model

# Rank-stabilised scaling (Kalajdzievski 2023) rests on an alpha that does not grow with the rank.
STABILISED_ALPHA = 16.0


@dataclass
class LoRA(PeftLayers):
    r: PositiveInt
    alpha: PositiveFloat | None
    dropout: Probability
    rslora: bool

    knob = "r"
    merges = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self.alpha = self.alpha or (STABILISED_ALPHA if self.rslora else 2.0 * self.r)

    def options(self) -> dict[str, Any]:
        return {key: value for key, value in super().options().items() if key != "rslora" or value}

    def resized(self, value: float) -> Self:
        assert self.alpha
        return replace(self, r=int(value), alpha=self.alpha if self.rslora else self.alpha / self.r * value)

    def attach(self, model: Model) -> None:
        super().attach(model)
        for layer in map(model.network.get_submodule, self._layers):
            if not layer.lora_variant and layer.base_layer.weight.is_floating_point():
                layer.forward = partial(_folded, layer)

    def peft_config(self, model: Model, layers: list[str]) -> LoraConfig:
        from peft import LoraConfig

        return LoraConfig(
            r=self.r,
            lora_alpha=self.alpha,  # type: ignore[arg-type]
            lora_dropout=self.dropout,
            use_rslora=self.rslora,
            target_modules=layers,
        )


def factors(model: Model, layer: str, adapter: str = "default") -> tuple[Parameter, Parameter]:
    """Return a layer's A as [r, inputs] and its B as [outputs, r]."""
    name = f"{layer}.lora_{{}}.{adapter}.weight"
    return model.network.get_parameter(name.format("A")), model.network.get_parameter(name.format("B"))


def _folded(layer: Any, inputs: Tensor) -> Tensor:
    """Scale and add the update within B's matmul, for packed tokens. Padded rows take peft's own pass."""
    from pet.models.fast.matmuls import with_low_rank

    if inputs.dim() != 2 or layer.disable_adapters or layer.merged:
        return type(layer).forward(layer, inputs)
    (name, scale), *others = layer.scaling.items()
    drops = layer.training and getattr(layer.lora_dropout[name], "p", 0)
    if not (others or drops):
        outputs = with_low_rank(layer.base_layer, inputs, layer.lora_A[name], layer.lora_B[name], scale)
        if outputs is not None:
            return outputs
    outputs = layer.base_layer(inputs)
    for name, scale in layer.scaling.items():
        low = layer.lora_A[name](layer.lora_dropout[name](inputs)).to(outputs.dtype)
        outputs.addmm_(low, layer.lora_B[name].weight.T.to(outputs.dtype), alpha=scale)
    return outputs
