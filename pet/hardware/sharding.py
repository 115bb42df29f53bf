"""FSDP: each process keeps a slice of every pretrained matrix, and a block is whole only while it runs.

Vectors, the head and whatever a method adds are small. Every process has all of them, as under ddp. It has
the word embeddings too, unless they train: to gather so large a tensor takes twice the room of keeping it.
"""

from collections.abc import Iterable
from functools import partial, reduce
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard, register_fsdp_forward_method
from torch.distributed.tensor import DTensor, distribute_tensor

from pet.hardware.placement import Placement
from pet.hardware.process_group import ProcessGroup
from pet.models.model import Model
from pet.models.packing import BLOCK_ENTRY
from pet.models.placeholders import is_placeholder


def shard(model: Model, group: ProcessGroup, placement: Placement) -> None:
    """Shard the model onto the device. No more than a block is ever whole, there or on the host."""
    mesh = DeviceMesh.from_group(group.devices, placement.device.type)
    matrices = {id(matrix) for matrix in model.pretrained_matrices()}
    matrices -= {id(words) for words in model.architecture.word_weights if not words.requires_grad}
    # A table of biases that all layers read may lie within one of them.
    common = nn.ModuleList(module for stack in model.architecture.stacks for module in stack.common)
    matrices -= {*map(id, common.parameters())}
    whole = {parameter for parameter in model.parameters() if id(parameter) not in matrices}
    for tensor in (*whole, *model.buffers()):
        placement.move(tensor)
    model.passes.expose_blocks()
    # A table that the output layer shares is left to the whole model's unit, within which both are used.
    tied = getattr(model.architecture.output_layer, "weight", None)
    units = [unit for unit in model.architecture.units if tied not in {*unit.parameters()}]
    for module in (*units, model):
        own = [p for p in module.parameters() if p not in whole and not is_sharded(p)]
        placement.convert(own)
        unit = fully_shard(module, mesh=mesh, reshard_after_forward=True, ignored_params=whole)
        placement.forget(own)
        # Each process has divided its loss by the labels of the whole batch.
        unit.set_gradient_divide_factor(1.0)
        unit.set_force_sum_reduction_for_comms(True)
        if hasattr(module, BLOCK_ENTRY):
            register_fsdp_forward_method(module, BLOCK_ENTRY)
    for entry in ("generate", "sample_outputs"):
        register_fsdp_forward_method(model, entry)
    if model.network.can_generate():  # A sharded pass needs every process, also one whose rows have ended.
        model.network.generate = partial(model.network.generate, synced_gpus=True)
        model.generator.agree = lambda searches: group.all_max(searches)[0]
        if limit := model.architecture.max_length:
            model.network.register_forward_pre_hook(partial(_stay_within, limit), with_kwargs=True)


def _stay_within(limit: int, _network: nn.Module, _arguments: object, inputs: dict[str, Any]) -> None:
    """Keep the rows of a process that only waits for the others' search from passing the last position."""
    if inputs.get("position_ids") is not None:
        inputs["position_ids"] = inputs["position_ids"].clamp(max=limit - 1)


def is_sharded(tensor: Tensor) -> bool:
    return isinstance(tensor, DTensor)


def by_kind(tensors: Iterable[Tensor]) -> list[list[Tensor]]:
    """Separate the plain tensors from the sharded ones, since no operation takes them together."""
    kinds: dict[bool, list[Tensor]] = {}
    for tensor in tensors:
        kinds.setdefault(is_sharded(tensor), []).append(tensor)
    return list(kinds.values())


def own_part(tensor: Tensor) -> Tensor:
    """Return a view of this process's slice, which is empty for another pipeline stage's tensor."""
    tensor = tensor.detach()
    if is_placeholder(tensor):
        return tensor.new_empty(0)
    return tensor.to_local() if isinstance(tensor, DTensor) else tensor


def from_own_part(part: Tensor, like: Tensor) -> Tensor:
    if not isinstance(like, DTensor):
        return like if is_placeholder(like) else part
    return DTensor.from_local(part, like.device_mesh, like.placements, shape=like.shape, stride=like.stride())


def sharded_like(whole: Tensor, like: Tensor) -> Tensor:
    if not isinstance(like, DTensor) or whole.shape != like.shape:
        return like if is_placeholder(like) else whole
    return distribute_tensor(whole, like.device_mesh, like.placements, src_data_rank=None)


def total_norm(tensors: Iterable[Tensor]) -> Tensor:
    norms = [nn.utils.get_total_norm(kind) for kind in by_kind(tensors)]
    norms = [norm.full_tensor() if isinstance(norm, DTensor) else norm for norm in norms]
    return reduce(torch.hypot, norms) if norms else torch.zeros(())
