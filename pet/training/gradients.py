"""What happens to a step's gradients between the backward pass and the optimizer."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from pet.hardware.process_group import ProcessGroup
from pet.hardware.sharding import by_kind, is_sharded
from pet.models.model import ADDED, Model


def all_reduce(parameters: Sequence[Tensor], group: ProcessGroup, *others: Tensor) -> None:
    """Sum the gradients over the processes, in place. The backward pass has done so for sharded ones."""
    if group.size == 1:
        return
    whole = [parameter for parameter in parameters if not is_sharded(parameter)]
    # One that no process has used stays without a gradient, and so without weight decay, as in one process.
    used = group.all_max(*(parameter.grad is not None for parameter in whole))
    for parameter, is_used in zip(whole, used, strict=True):
        if is_used and parameter.grad is None:
            parameter.grad = torch.zeros_like(parameter)
    group.all_reduce([*others, *of(whole)])


def clipping_groups(
    parameters: Mapping[str, Tensor], model: Model, max_norm: float | None, apart: Mapping[str, float]
) -> list[tuple[list[Tensor], float]]:
    """Give each part in `apart` its own norm, and all the rest together `max_norm`."""
    parts, groups = _parts_by_prefix(model), defaultdict(list)
    for name, parameter in parameters.items():
        part = next((part for prefix, part in parts if name.startswith(prefix)), "")
        groups[part if part in apart else ""].append(parameter)
    return [(members, limit) for part, members in groups.items() if (limit := apart.get(part, max_norm))]


def _parts_by_prefix(model: Model) -> list[tuple[str, str]]:
    """List the prefixes of the names in `embeddings`, `encoder` and `decoder`, from the innermost outward."""
    own = model.architecture
    names = {module: f"{name}." for name, module in model.network.named_modules()}
    modules = [(table, "embeddings") for table in (*own.embedding_block, *own.word_tables, own.output_layer)]
    modules += [(own.encoder, "encoder"), (own.decoder, "decoder")]
    prefixes = [(ADDED, "embeddings"), *((f"{name}.", "") for name in own.head_modules)]
    return prefixes + [(names[module], part) for module, part in modules if module is not None]


def clip(parameters: Sequence[Tensor], max_norm: float, norm: Tensor) -> None:
    for kind in by_kind(parameters):
        torch.nn.utils.clip_grads_with_norm_(kind, max_norm, norm)


def clear_if_overflowed(parameters: Sequence[Tensor]) -> None:
    """Zero the gradients of a step that fp16 skips, so no method learns from it, without a device sync."""
    gradients = of(parameters)
    overflowed = ~torch.nn.utils.get_total_norm(gradients, math.inf).isfinite()
    for gradient in gradients:
        gradient.masked_fill_(overflowed, 0)


def of(parameters: Sequence[Tensor]) -> list[Tensor]:
    return [parameter.grad for parameter in parameters if parameter.grad is not None]
