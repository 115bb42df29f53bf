"""Frozen matrices in less memory: in 16 bits, or through bitsandbytes in 4 or 8.

Only their storage is narrow. Vectors, the head and whatever trains are fp32, and the model computes in
`hardware.precision`, to which each matrix is converted as it is used.
"""

import math
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor, nn
from transformers import BitsAndBytesConfig
from transformers.pytorch_utils import Conv1D

from pet.config.schema import Quantization
from pet.logs import quiet
from pet.models.architectures import Architecture

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def import_bitsandbytes() -> None:
    """Before peft does. On some CPUs, its import would go to the hub for a kernel, and run that."""
    if "bitsandbytes" not in sys.modules and find_spec("bitsandbytes"):
        kernels = sys.modules.get("kernels")
        sys.modules["kernels"] = None  # type: ignore[assignment]
        try:
            with quiet("bitsandbytes"), suppress(ImportError):
                import_module("bitsandbytes")
        finally:
            del sys.modules["kernels"]
            sys.modules.update({"kernels": kernels} if kernels else {})


def quantization(bits: Quantization, architecture: Architecture) -> BitsAndBytesConfig:
    """4 bits are QLoRA's: NormalFloat, with the scales quantized too (Dettmers et al. 2023)."""
    modules = architecture.network.named_modules()
    whole = [name for name, module in modules if module is architecture.output_layer]
    settings: dict[str, Any] = {"llm_int8_skip_modules": [*whole, *architecture.head_modules]}
    if bits == "8bit":
        # Without outliers, which are found over a whole batch and would make a row depend on its neighbours.
        return BitsAndBytesConfig(load_in_8bit=True, llm_int8_threshold=0.0, **settings)
    return BitsAndBytesConfig(
        load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=True, **settings
    )


def hold_narrow(architecture: Architecture) -> None:
    """For a network as it was loaded: widen all but the backbone's matrices, and let those be used."""
    narrow = set()
    for name, module in architecture.network.named_modules():
        if hasattr(module, "support_avx512bf16_for_cpu"):
            # Its faster kernel rewrites the weight at the first validation, and has no backward pass.
            vars(module)["support_avx512bf16_for_cpu"] = False
        if hasattr(module, "init_8bit_state"):
            module.register_forward_pre_hook(_keep_scales)
        if is_held(module) and not architecture.is_head(f"{name}.") and module.weight.itemsize == 2:
            narrow.add(module.weight)
            if isinstance(module, nn.Embedding):
                module.register_forward_hook(lambda _, __, looked_up: looked_up.float())
            else:
                vars(module)["forward"] = partial(_forward, module)
    tensors = [*architecture.network.parameters(), *architecture.network.buffers()]
    widen(tensor for tensor in tensors if tensor not in narrow)


def is_held(module: Any) -> bool:
    """Whether its weight can stay in 16 bits. Some tables of positions are read without being called."""
    is_table = isinstance(module, nn.Embedding) and "Position" not in type(module).__name__
    return is_table or type(module) in (nn.Linear, Conv1D)


def widen(tensors: Iterable[Tensor]) -> None:
    for tensor in tensors:
        if tensor.is_floating_point() and tensor.itemsize == 2:
            tensor.data = tensor.data.float()


@contextmanager
def widened(tensors: Iterable[Tensor]) -> Iterator[None]:
    """For weights that get a gradient for a while, and no update."""
    dtypes = {tensor: tensor.dtype for tensor in tensors}
    widen(dtypes)
    yield
    for tensor, dtype in dtypes.items():
        tensor.data = tensor.data.to(dtype)


def in_full_precision(network: Any) -> Any:
    """With the values that the narrow weights stand for."""
    if getattr(network, "is_quantized", False):
        turned = [name for name, m in network.named_modules() if getattr(m, "source_cls", None) is Conv1D]
        network.dequantize(torch.float32)
        for name in turned:  # GPT-2's layers come back as linear ones, whose weights it could not load.
            linear = network.get_submodule(name)
            network.set_submodule(name, own := Conv1D(*linear.weight.shape))
            own.weight.data, own.bias = linear.weight.data.T.contiguous(), linear.bias
    network.config.dtype = torch.float32
    return network.float()


def is_quantized(tensor: Tensor) -> bool:
    return type(tensor).__module__.startswith("bitsandbytes")


def values_in(parameter: Any) -> int:
    """A byte of a 4-bit weight holds two."""
    state = getattr(parameter, "quant_state", None)
    return math.prod(state.shape if state else parameter.shape)


def _keep_scales(layer: Any, _: Any) -> None:
    """On a CPU, peft's DoRA replaces an 8-bit weight by one without its scales each time that it reads it."""
    if layer.weight.CB is not None and layer.weight.SCB is None:
        layer.weight.SCB = layer.state.SCB


def _forward(layer: Any, inputs: Tensor) -> Tensor:
    weight, device = layer.weight.T if isinstance(layer, Conv1D) else layer.weight, inputs.device.type
    inputs = inputs.to(
        torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else torch.float32
    )
    if weight.requires_grad or weight.dtype == inputs.dtype:
        return nn.functional.linear(inputs, weight.to(inputs.dtype), layer.bias)
    outputs = _Converting.apply(inputs.flatten(0, -2), weight).unflatten(0, inputs.shape[:-1])
    return outputs if layer.bias is None else outputs + layer.bias.to(outputs.dtype)


class _Converting(torch.autograd.Function):
    """A product in the inputs' precision that keeps no converted weight for the backward pass."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(weight)
        return inputs @ weight.to(inputs.dtype).T

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        [weight] = ctx.saved_tensors
        return grad @ weight.to(grad.dtype), None
