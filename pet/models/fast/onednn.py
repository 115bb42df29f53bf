"""Faster fp32 linear layers on AMD processors.

torch gives fp32 matrix products to MKL, which leaves AVX-512 unused on processors that Intel didn't make.
oneDNN ships with torch too, and uses it.
"""

import os
from collections.abc import Iterable
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

# Thin products stay with MKL: oneDNN builds a kernel for each new shape.
MIN_SIDE = 128

# oneDNN and torch each keep a kernel for the last 1,024 shapes. Packed batches hardly repeat a shape, and the
# stale kernels fragment the heap, so that memory grows with every step. One step's shapes fit in these. Both
# are read once, at oneDNN's first use, which on any processor may be a GELU.
os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "16")
os.environ.setdefault("LRU_CACHE_CAPACITY", "16")


def use_onednn_if_faster(layers: Iterable[nn.Module]) -> None:
    """Replaces each layer's own `forward`, so that whatever wraps or hooks it still takes part."""
    for layer in layers:
        if type(layer) is nn.Linear and min(layer.weight.shape) >= MIN_SIDE and _onednn_is_faster():
            layer.forward = partial(_forward, layer)  # type: ignore[method-assign]


def _forward(layer: nn.Linear, inputs: Tensor) -> Tensor:
    # transformers' padded pass has three dimensions, and stays plain.
    if (
        not torch.compiler.is_compiling()
        and inputs.dim() == 2
        and len(inputs) >= MIN_SIDE
        and inputs.is_cpu
        and not torch.is_autocast_enabled("cpu")
    ):
        return _Linear.apply(inputs, layer.weight, layer.bias)
    return nn.functional.linear(inputs, layer.weight, layer.bias)


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(inputs if weight.requires_grad else None, weight)
        return _linear(inputs, weight, bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor | None, Tensor | None]:
        inputs, weight = ctx.saved_tensors
        for_inputs, for_weight, for_bias = ctx.needs_input_grad
        return (
            _linear(grad, weight.T) if for_inputs else None,
            _linear(grad.T, inputs.T) if for_weight else None,
            grad.sum(0) if for_bias else None,
        )


def _linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")


@cache
def _onednn_is_faster() -> bool:
    cpuinfo = Path("/proc/cpuinfo")
    return (
        torch.backends.mkl.is_available()
        and hasattr(torch.ops.mkldnn, "_linear_pointwise")
        and torch.backends.cpu.get_cpu_capability() == "AVX512"
        and cpuinfo.exists()
        and "AuthenticAMD" in cpuinfo.read_text()
    )
