"""Frozen linear layers in 4 or 8 bits, through bitsandbytes."""

import math
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor, nn
from transformers import BitsAndBytesConfig
from transformers.pytorch_utils import Conv1D

from pet.config.schema import Quantization
from pet.models.architectures import Architecture
from pet.system.logs import quiet

# Activations beyond this are multiplied in 16 bits (Dettmers et al. 2022, "LLM.int8()").
_OUTLIER_THRESHOLD = 6.0


def import_bitsandbytes() -> None:
    """Import it before peft does. On some CPUs, its import would fetch a kernel from the hub, and run it."""
    if "bitsandbytes" not in sys.modules and find_spec("bitsandbytes"):
        kernels = sys.modules.get("kernels")
        sys.modules["kernels"] = None  # type: ignore[assignment]
        try:
            with quiet("bitsandbytes"), suppress(ImportError):
                import_module("bitsandbytes")
        finally:
            del sys.modules["kernels"]
            sys.modules.update({"kernels": kernels} if kernels else {})


@contextmanager
def hiding_bitsandbytes() -> Iterator[None]:
    """Keep peft from importing it for a model without quantized layers, which would take a second."""
    from peft import import_utils

    def forget() -> None:
        import_utils.is_bnb_available.cache_clear()
        import_utils.is_bnb_4bit_available.cache_clear()

    if "bitsandbytes" in sys.modules:
        yield
        return
    sys.modules["bitsandbytes"] = None  # type: ignore[assignment]
    forget()
    try:
        yield
    finally:
        del sys.modules["bitsandbytes"]
        forget()


def quantization(
    bits: Quantization, architecture: Architecture, device: torch.device, compute: torch.dtype
) -> BitsAndBytesConfig:
    """Configure it. 4 bits are QLoRA's: NormalFloat, with quantized scales (Dettmers et al. 2023)."""
    modules = architecture.network.named_modules()
    whole = [name for name, module in modules if module is architecture.output_layer]
    settings: dict[str, Any] = {"llm_int8_skip_modules": [*whole, *architecture.head_modules]}
    if bits == "8bit":
        # CUDA rounds the activations to 8 bits too, which large models survive only with their outliers
        # kept apart. Those are found over a whole batch, so elsewhere a row is spared its neighbours' effect.
        threshold = _OUTLIER_THRESHOLD if device.type == "cuda" else 0.0
        return BitsAndBytesConfig(load_in_8bit=True, llm_int8_threshold=threshold, **settings)
    return BitsAndBytesConfig(
        load_in_4bit=True,
        bnb_4bit_quant_type="nf4",
        bnb_4bit_use_double_quant=True,
        bnb_4bit_compute_dtype=compute,
        **settings,
    )


def prepare_quantized_layers(network: nn.Module, compute: torch.dtype) -> None:
    for module in network.modules():
        if hasattr(module, "support_avx512bf16_for_cpu"):
            # Its faster kernel rewrites the weight at the first validation, and has no backward pass.
            vars(module)["support_avx512bf16_for_cpu"] = False
        if hasattr(module, "init_8bit_state"):
            module.register_forward_pre_hook(_keep_scales)
        if compute != torch.float32 and (state := getattr(module, "quant_state", None)):
            state.dtype = compute  # Otherwise each use would unpack the weight into fp32 first.


@contextmanager
def computing_exactly(network: nn.Module) -> Iterator[None]:
    """Have quantized layers multiply in fp32, by the numbers that their weights stand for."""
    with ExitStack() as stack:
        for module in network.modules():
            if any(map(is_quantized, module.parameters(recurse=False))):
                vars(module)["forward"] = partial(_exact_product, module)
                stack.callback(delattr, module, "forward")
        yield


def _exact_product(layer: Any, inputs: Tensor) -> Tensor:
    from bitsandbytes.functional import dequantize_4bit

    weight = layer.weight
    if state := getattr(weight, "quant_state", None):
        values = dequantize_4bit(weight.data, state).float()
    else:
        values = weight.data * (layer.state.SCB if weight.SCB is None else weight.SCB)[:, None] / 127
    return nn.functional.linear(inputs, values, None if layer.bias is None else layer.bias.float())


def in_full_precision(network: Any) -> Any:
    """Replace quantized and 16-bit weights by the fp32 numbers that they stand for."""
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


def parameters_in(parameter: Any) -> int:
    """Count the parameters, of which a byte of a 4-bit weight holds two."""
    state = getattr(parameter, "quant_state", None)
    return math.prod(state.shape if state else parameter.shape)


def _keep_scales(layer: Any, _: Any) -> None:
    """Restore the scales, which peft's DoRA drops from an 8-bit weight each time it reads it on a CPU."""
    if layer.weight.CB is not None and layer.weight.SCB is None:
        layer.weight.SCB = layer.state.SCB
