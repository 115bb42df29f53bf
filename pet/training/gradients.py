"""What happens to a step's gradients between the backward pass and the optimizer."""

import math
from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor

from pet.hardware.process_group import ProcessGroup
from pet.hardware.sharding import by_kind, is_sharded
from pet.models.model import Model


def all_reduce(parameters: Sequence[Tensor], group: ProcessGroup, *others: Tensor) -> None:
    """Over the processes, in place. The backward pass has done so already for sharded parameters."""
    if group.size == 1:
        return
    whole = [parameter for parameter in parameters if not is_sharded(parameter)]
    # One that no process has used stays without a gradient, and so without weight decay, as in one process.
    used = group.all_max(*(parameter.grad is not None for parameter in whole))
    for parameter, is_used in zip(whole, used, strict=True):
        if is_used and parameter.grad is None:
            parameter.grad = torch.zeros_like(parameter)
    group.all_reduce([*others, *of(whole)])


def clip(
    parameters: Mapping[str, Tensor],
    model: Model,
    most: float | None,
    apart: Mapping[str, float],
    norm_of: Callable[[Sequence[Tensor]], Tensor],
) -> None:
    """Each part in `apart` to its own norm, and all the rest together to `most`."""
    parts: dict[str | None, list[Tensor]] = {}
    for name, parameter in parameters.items():
        part = model.part_of(name) if apart else None
        parts.setdefault(part if part in apart else None, []).append(parameter)
    for part, members in parts.items():
        if (limit := apart[part] if part else most) is not None:
            norm = norm_of(members)
            for kind in by_kind(members):
                torch.nn.utils.clip_grads_with_norm_(kind, limit, norm)


def clear_if_overflowed(parameters: Sequence[Tensor]) -> None:
    """fp16 skips such a step, but a method would still learn from it. Decided without asking the device."""
    gradients = of(parameters)
    overflowed = ~torch.nn.utils.get_total_norm(gradients, math.inf).isfinite()
    for gradient in gradients:
        gradient.masked_fill_(overflowed, 0)


def of(parameters: Sequence[Tensor]) -> list[Tensor]:
    return [parameter.grad for parameter in parameters if parameter.grad is not None]
