"""A head's layers as a linear probe: all but the last pass the pooled state on, and the last is fitted."""

from collections.abc import Iterator
from contextlib import contextmanager
from unittest.mock import patch

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from pet.models.heads import ModuleHead
from pet.models.model import Model
from pet.models.placeholders import is_placeholder

# Hidden states are of about unit size. At this gain, and with this shift, the activation keeps them apart.
_GAIN, _SHIFT = 0.5, 1.0
# The probe's large weights magnify any change in the layers before it, so those take smaller steps.
_INNER_LR_FACTOR = 0.2


def layers_of(model: Model, task_index: int) -> list[nn.Linear]:
    """List the linear layers of a task's head, from the backbone outward."""
    own = f"heads.{task_index}." if isinstance(model.heads[task_index], ModuleHead) else ""
    return [layer for name, layer in model.head_layers().items() if name.startswith(own)]


def pass_states_on(model: Model, task_index: int) -> None:
    """Make each layer before the last a scaled identity, or a sum of those if it takes several states."""
    is_rectified = model.architecture.rectifies_head and not isinstance(model.heads[task_index], ModuleHead)
    for layer in layers_of(model, task_index)[:-1]:
        outputs, inputs = layer.weight.shape
        diagonals = torch.arange(inputs) % outputs == torch.arange(outputs)[:, None]
        _set(layer.weight, diagonals * _GAIN * (outputs / max(inputs, outputs)) ** 0.5)
        _set(layer.bias, torch.full([outputs], _SHIFT if is_rectified else 0.0))


@contextmanager
def giving_features(model: Model, task_index: int) -> Iterator[None]:
    """Have the model return the input of its last layer in place of logits."""
    with patch.object(layers_of(model, task_index)[-1], "forward", lambda features: features):
        yield


def set_probe(model: Model, task_index: int, weight: ArrayLike, bias: ArrayLike) -> None:
    pass_states_on(model, task_index)
    *inner, last = layers_of(model, task_index)
    model.lr_factors |= {parameter: _INNER_LR_FACTOR for layer in inner for parameter in layer.parameters()}
    _set(last.weight, torch.tensor(weight))
    _set(last.bias, torch.tensor(bias))


def _set(parameter: Tensor | None, values: Tensor) -> None:
    if parameter is not None and not is_placeholder(parameter):
        parameter.detach().copy_(values)
