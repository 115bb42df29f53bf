"""Frozen layers in 16 bits: which ones can be held so, and how they compute without a second copy.

Norms, the head and whatever trains stay in fp32. The model computes in `hardware.precision`, to which a
matrix of another type is converted each time that it is used.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_module_registration_hook
from transformers.modeling_utils import load_state_dict
from transformers.pytorch_utils import Conv1D

from pet.config.schema import Precision
from pet.models.architectures import Architecture
from pet.models.linear import linear
from pet.models.options import ModelOptions

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


class Storage(NamedTuple):
    """This says which layers hold their frozen parameters in which type, once they are placed."""

    dtype: torch.dtype = torch.float32
    layers: Sequence[nn.Module] = ()


def set_up_storage(architecture: Architecture, options: ModelOptions, precision: Precision) -> Storage:
    """Prepare the layers for the type that they will be held in, and for that in which they compute."""
    network, layers = architecture.network, low_precision_layers(architecture)
    dtype, in_fp32 = DTYPES[options.storage(precision)], kept_in_fp32(network, options)
    chosen = [*dict.fromkeys(layer for name, layer in layers.items() if not name.endswith(in_fp32))]
    if dtype != torch.float32 or precision != "fp32":
        _accept_any_dtype(dict.fromkeys(layers.values()))
    held = {parameter for layer in chosen for parameter in layer.parameters()}
    upcast(tensor for tensor in (*network.parameters(), *network.buffers()) if tensor not in held)
    return Storage(dtype, chosen)


def low_precision_layers(architecture: Architecture) -> dict[str, nn.Module]:
    """Return the backbone's layers that can be held in 16 bits, by each of their names."""
    modules = architecture.network.named_modules(remove_duplicate=False)
    return {
        name: m for name, m in modules if _allows_low_precision(m) and not architecture.is_head(f"{name}.")
    }


def kept_in_fp32(network: Any, options: ModelOptions) -> tuple[str, ...]:
    """Return the endings of the layers that transformers always loads in fp32, such as T5's `wo`."""
    return (*(network._keep_in_fp32_modules or ()),) if options.quantize or options.dtype == "fp16" else ()


def _allows_low_precision(module: nn.Module) -> bool:
    """Exclude tables of positions, since some are read without being called."""
    is_table = isinstance(module, nn.Embedding) and "Position" not in type(module).__name__
    return is_table or type(module) in (nn.Linear, Conv1D) or _has_experts(module)


def _has_experts(module: nn.Module) -> bool:
    """Recognise a mixture's experts, which transformers stacks in parameters of three dimensions."""
    is_named_so = type(module).__name__.endswith("Experts")
    return is_named_so and any(parameter.dim() == 3 for parameter in module.parameters(recurse=False))


def stored_dtype(file: Path) -> torch.dtype:
    """Return the type of the largest tensor in a file of weights. The config may say another."""
    tensors = [t for t in load_state_dict(file, map_location="meta").values() if t.dtype in DTYPES.values()]
    return max(tensors, key=Tensor.numel).dtype if tensors else torch.float32


@contextmanager
def loading_as(dtype: torch.dtype, network_class: type, layers: Iterable[str]) -> Iterator[None]:
    """Have `from_pretrained` give the matrices of these layers this type, and all else the usual one.

    It loads each tensor in the type of the empty parameter that awaits it. Where that is the file's own, the
    tensor stays mapped from the file, and takes no memory until it is used.
    """
    names = {*layers}

    def retype(parent: nn.Module, name: str, child: nn.Module | None) -> None:
        if type(parent) is network_class and child is not None:
            chosen = (module for path, module in child.named_modules(prefix=name) if path in names)
            for parameter in chain(*(module.parameters(recurse=False) for module in chosen)):
                if parameter.dim() > 1:
                    parameter.data = parameter.data.to(dtype)

    with register_module_module_registration_hook(retype):
        yield


def _accept_any_dtype(layers: Iterable[Any]) -> None:
    """Let these layers work in any precision, whichever type their parameters have then."""
    for layer in layers:
        if isinstance(layer, nn.Embedding):
            layer.register_forward_hook(lambda _, __, looked_up: looked_up.float())
        elif _has_experts(layer):
            layer.register_forward_pre_hook(_in_the_experts_type)
            layer.register_forward_hook(lambda _, __, mixed: mixed.float())
        else:
            vars(layer)["forward"] = partial(linear, layer)


def leave_to_autocast(layer: nn.Module) -> None:
    """Restore the forward pass of a layer that trains on one device, where autocast's copy saves launches."""
    if getattr(vars(layer).get("forward"), "func", None) is linear:
        del vars(layer)["forward"]


def upcast(tensors: Iterable[Tensor]) -> None:
    for tensor in tensors:
        if tensor.is_floating_point() and tensor.itemsize == 2:
            tensor.data = tensor.data.float()


@contextmanager
def upcasting(tensors: Iterable[Tensor]) -> Iterator[None]:
    """Hold weights in fp32 while they get a gradient and no update."""
    dtypes = {tensor: tensor.dtype for tensor in tensors}
    upcast(dtypes)
    yield
    for tensor, dtype in dtypes.items():
        tensor.data = tensor.data.to(dtype)


def _in_the_experts_type(experts: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    """Convert the inputs, since the experts' grouped matmul is beyond autocast's reach."""
    dtype = next(experts.parameters()).dtype
    return tuple(each.to(dtype) if each.is_floating_point() else each for each in inputs)
