"""The base class of the methods whose layers peft builds, saves and merges."""

from __future__ import annotations

import warnings
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any
from unittest.mock import patch

from pydantic import Field

from pet.config.values import Text
from pet.errors import UserError
from pet.methods.method import Method, Parameters, PeftAdapter, Tensors

if TYPE_CHECKING:
    from peft import PeftConfig

    from pet.models.model import Model


@dataclass
class PeftLayers(Method):
    targets: Annotated[list[Text], Field(min_length=1)] | Text

    has_peft_adapter = True

    def __post_init__(self) -> None:
        # Each meaning gets one spelling, so that equal runs have equal identities.
        self.targets = [self.targets] if isinstance(self.targets, str) else sorted(set(self.targets))

    @abstractmethod
    def peft_config(self, model: Model, layers: list[str]) -> PeftConfig: ...

    def attach(self, model: Model) -> None:
        from pet.models.quantization import hiding_bitsandbytes

        self._layers = model.find_layers(self.targets)
        before = {id(tensor) for tensor in _tensors(model).values()}
        # This changes the network in place. The wrapper only saves and merges: its forward pass is never run.
        with warnings.catch_warnings(), _without_rounding(), hiding_bitsandbytes():
            warnings.filterwarnings("ignore", "fan_in_fan_out is set")  # peft mends that itself, for GPT-2.
            self._wrapper: Any = self.wrap(model)
        self._trainable = [name for name, p in model.backbone_parameters().items() if p.requires_grad]
        self._added = [name for name, tensor in _tensors(model).items() if id(tensor) not in before]

    def wrap(self, model: Model) -> Any:
        """Add peft's layers. What this leaves with `requires_grad` is what trains."""
        from peft import get_peft_model

        return get_peft_model(model.network, self.peft_config(model, [*self._layers]))

    def _require_rank(self, model: Model, rank: int) -> None:
        if rank > (ceiling := self.ceiling(model)):
            raise UserError(
                f"peft={self.name} takes a rank of at most {ceiling} on this model. Lower peft.r."
            )

    def _require_linear(self, model: Model, layers: list[str]) -> None:
        from transformers.pytorch_utils import Conv1D

        if any(isinstance(model.network.get_submodule(name), Conv1D) for name in layers):
            raise UserError(f"peft has no {self.name} for GPT-2's Conv1D layers. Try peft=lora.")

    def parameters(self, model: Model) -> Parameters:
        return {name: model.network.get_parameter(name) for name in self._trainable}

    def ceiling(self, model: Model) -> int:
        return model.narrowest_side(model.find_layers(self.targets))

    def delta(self, model: Model) -> Tensors:
        """Include any frozen tensors that peft drew, so that loading depends on no random generator."""
        state = _tensors(model)
        # A tensor that the layers share appears under each of their names, and is kept once.
        names = {id(state[name]): name for name in reversed([*self._trainable, *self._added])}
        return {name: state[name] for name in sorted(names.values())}

    def merge(self, model: Model) -> None:
        self._wrapper.merge_and_unload()

    def peft_adapter(self, model: Model) -> PeftAdapter:
        from peft import get_peft_model_state_dict

        tensors = get_peft_model_state_dict(self._wrapper, save_embedding_layers=False)
        return PeftAdapter(deepcopy(self._wrapper.peft_config["default"]), tensors)


@contextmanager
def _without_rounding() -> Iterator[None]:
    """Keep peft from rounding its initial values to the frozen weights' dtype, which the file may decide."""
    from peft.tuners.tuners_utils import BaseTunerLayer

    move = BaseTunerLayer._move_adapter_to_device_of_base_layer

    def move_unless_on_the_host(layer: Any, *args: Any, **kwargs: Any) -> None:
        if not all(parameter.is_cpu for parameter in layer.get_base_layer().parameters()):
            move(layer, *args, **kwargs)

    with patch.object(BaseTunerLayer, move.__name__, move_unless_on_the_host):
        yield


def _tensors(model: Model) -> Tensors:
    """Return the state without quantized weights and their scales, which may be new objects each time."""
    from pet.models.quantization import is_quantized

    own = {id(tensor) for tensor in (*model.network.parameters(), *model.network.buffers())}
    state = model.network.state_dict(keep_vars=True)
    return {name: t for name, t in state.items() if id(t) in own and not is_quantized(t)}
