"""From the weights as a checkpoint stores them to those that a process holds, a layer at a time.

Until then the matrices are mapped from their files. So the host never has more than one of them converted,
and a process never reads those that it will not hold.
"""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn

from pet.hardware.allocator import page_out
from pet.models.model import Model
from pet.models.placeholders import is_placeholder
from pet.models.storage import leave_to_autocast


class Placement:
    def __init__(self, model: Model, trained: Iterable[Tensor], device: torch.device) -> None:
        self.device = device
        self._model = model
        self._trained = {*trained}
        self._low_precision = low_precision_parameters(model, self._trained)

    def dtype_of(self, tensor: Tensor) -> torch.dtype:
        if not tensor.is_floating_point() or tensor.itemsize not in (2, 4):
            return tensor.dtype
        return self._model.storage.dtype if tensor in self._low_precision else torch.float32

    def convert(self, tensors: Iterable[Tensor]) -> None:
        """Give them their types, where they are."""
        for tensor in tensors:
            if (dtype := self.dtype_of(tensor)) != tensor.dtype and not is_placeholder(tensor):
                stored, tensor.data = tensor.data, tensor.data.to(dtype)
                self._release(stored)

    def _release(self, stored: Tensor) -> None:
        """Page the stored tensor out. Beside a GPU, the file had better stay cached for the next job."""
        if self.device.type == "cpu" and stored.dim() > 1:
            page_out(stored.data_ptr(), stored.nbytes)

    def forget(self, replaced: Sequence[Tensor]) -> None:
        """Let go of parameters that have left the model."""
        self._low_precision.difference_update(replaced)
        self._trained.difference_update(replaced)
        for parameter in replaced:
            self._release(parameter.data)

    def move(self, tensor: Tensor) -> None:
        self.convert([tensor])
        tensor.data = tensor.data.to(self.device)

    def move_model(self) -> None:
        for layer in self._model.storage.layers:
            if getattr(layer, "weight", None) in self._trained:
                leave_to_autocast(layer)
        self._move_module(self._model)

    def _move_module(self, module: nn.Module) -> None:
        for child in module.children():
            self._move_module(child)
        self.convert([*module.parameters(recurse=False), *module.buffers(recurse=False)])
        module.to(self.device)


def low_precision_parameters(model: Model, trained: Iterable[Tensor]) -> set[Tensor]:
    """Return the parameters that are held in the storage type. All others are in fp32."""
    return {p for layer in model.storage.layers for p in _own_parameters(layer)} - {*trained}


def _own_parameters(layer: nn.Module) -> list[Tensor]:
    """List the layer's parameters without a method's, but with the originals that it stands in for."""
    stood_in_for = getattr(layer, "parametrizations", {}).values()
    return [*layer.parameters(recurse=False), *(each.original for each in stood_in_for)]
