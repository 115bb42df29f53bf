"""The base class of the variants of LoRA whose A and B both start away from zero.

Their papers subtract the initial product from the frozen weight. Here a second, frozen adapter subtracts it,
which is the same function. So the backbone stays as it was published, no rounding of 16-bit or quantized
weights spoils the start, and the export is a LoRA of twice the rank for the original backbone.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from pet.methods.lora import LoRA, factors
from pet.methods.method import Parameters, PeftAdapter, Phase, Size, Tensors, count

if TYPE_CHECKING:
    from torch import Tensor

    from pet.models.model import Model

_OFFSET = "offset"


@dataclass
class OffsetLoRA(LoRA):
    computes_start = True
    runs_sharded = runs_in_stages = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._has_started = False

    @abstractmethod
    def start(self, layer: str, weight: Tensor, scale: float) -> tuple[Tensor, Tensor]:
        """Return the initial A and B of a layer, given its weight as [outputs, inputs] in fp32."""

    def before_start(self, model: Model) -> Iterator[Phase]:
        """Yield the phases that must run before `start`."""
        return iter(())

    def wrap(self, model: Model) -> Any:
        self._require_rank(model, self.r)
        wrapper = super().wrap(model)
        wrapper.add_adapter(_OFFSET, replace(self.peft_config(model, [*self._layers]), lora_dropout=0.0))
        wrapper.base_model.set_adapter(["default", _OFFSET])
        for parameter in self._offsets(model).values():
            parameter.requires_grad_(False)
        return wrapper

    def phases(self, model: Model, steps: int, steps_per_epoch: int) -> Iterator[Phase]:
        from pet.models.placeholders import is_placeholder

        # Under `init_from` or after a resume, the factors may have their values already.
        if not self._has_started:
            yield from self.before_start(model)
            for name in self._layers:
                tensors = *factors(model, name), *factors(model, name, _OFFSET)
                if not is_placeholder(tensors[0]):
                    layer = model.network.get_submodule(name)
                    down, up = self.start(name, _whole_weight(layer), layer.scaling["default"])
                    for tensor, value in zip(tensors, (down, up, down, -up), strict=True):
                        tensor.detach().copy_(value)
            self._has_started = True
        yield Phase("training", self.parameters(model), steps)

    def _offsets(self, model: Model) -> Parameters:
        return {name: p for name, p in model.backbone_parameters().items() if f".{_OFFSET}." in name}

    def state(self, model: Model) -> Tensors:
        return self._offsets(model) if self._has_started else {}

    def load_state(self, model: Model, state: Tensors) -> None:
        from pet.models.placeholders import is_placeholder

        for name, offset in self._offsets(model).items():
            if name in state:
                self._has_started = True
                if not is_placeholder(offset):
                    offset.detach().copy_(state[name])

    def size(self, model: Model) -> Size:
        trainable = count(self.parameters(model))
        return Size(trainable, trainable, 2 * trainable)

    def load_delta(self, model: Model, delta: Tensors) -> None:
        super().load_delta(model, delta)
        self._has_started = True

    def peft_adapter(self, model: Model) -> PeftAdapter:
        """Join the two adapters into one of twice the rank and the same scale."""
        import torch

        config: Any = super().peft_adapter(model).config
        config.r, config.lora_alpha = 2 * self.r, config.lora_alpha * (2**0.5 if self.rslora else 2)
        tensors = {}
        for layer in self._layers:
            pairs = zip(factors(model, layer), factors(model, layer, _OFFSET), strict=True)
            for side, pair in enumerate(pairs):
                tensors[f"base_model.model.{layer}.lora_{'AB'[side]}.weight"] = torch.cat(pair, dim=side)
        return PeftAdapter(config, tensors)


def _whole_weight(layer: Any) -> Tensor:
    from peft.utils.integrations import dequantize_module_weight
    from torch.distributed.tensor import DTensor

    weight = dequantize_module_weight(layer.base_layer).detach()
    weight = (weight.full_tensor() if isinstance(weight, DTensor) else weight).float()
    return weight.T if layer.fan_in_fan_out else weight
