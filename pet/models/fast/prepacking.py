"""Frozen weights laid out once in the form that MKL multiplies.

MKL otherwise does that for every product. A batch of long rows hardly notices; one of short rows loses a
tenth of its step. The price is two more copies of each weight, one for each direction.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

# A larger batch gains nothing, and a larger model would pay more than a gigabyte.
MOST_TOKENS, MOST_WEIGHTS = 384, 2**27


@contextmanager
def prepacked(layers: Iterable[nn.Module], tokens: int) -> Iterator[None]:
    """For training on about so many tokens at once. No frozen weight may change meanwhile."""
    plain = [layer for layer in layers if type(layer) is nn.Linear and "forward" not in vars(layer)]
    suits = tokens <= MOST_TOKENS and sum(layer.weight.numel() for layer in plain) <= MOST_WEIGHTS
    chosen = plain if suits and hasattr(torch.ops.mkl, "_mkl_linear") else []
    for layer in chosen:
        layer.forward = _Forward(layer, tokens)  # type: ignore[method-assign,assignment]
    try:
        yield
    finally:
        for layer in chosen:
            del layer.forward


class _Forward:
    def __init__(self, layer: nn.Linear, tokens: int) -> None:
        self._layer, self._tokens = layer, tokens

    def __call__(self, inputs: Tensor) -> Tensor:
        weight, bias = self._layer.weight, self._layer.bias
        if (
            not torch.compiler.is_compiling()
            # Predictions must have the digits that they will have when the run is loaded.
            and self._layer.training
            and not weight.requires_grad
            and inputs.dim() == 2
            and inputs.is_cpu
            and not torch.is_autocast_enabled("cpu")
            # The layout shares the work among threads for one size, and is slow for a far other.
            and self._tokens / 2 <= inputs.shape[0] <= self._tokens * 2
        ):
            return _Linear.apply(inputs, weight, bias, self)
        return nn.functional.linear(inputs, weight, bias)

    @cached_property
    def weight(self) -> Tensor:
        return torch.ops.mkl._mkl_reorder_linear_weight(self._layer.weight, self._tokens)

    @cached_property
    def transposed(self) -> Tensor:
        return torch.ops.mkl._mkl_reorder_linear_weight(self._layer.weight.T.contiguous(), self._tokens)


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None, packs: _Forward) -> Tensor:
        ctx.weight, ctx.packs = weight, packs
        return torch.ops.mkl._mkl_linear.default(inputs, packs.weight, weight, bias, inputs.shape[0])

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, None, Tensor | None, None]:
        for_inputs = None
        if ctx.needs_input_grad[0]:
            packed = ctx.packs.transposed
            for_inputs = torch.ops.mkl._mkl_linear.default(grad, packed, ctx.weight.T, None, grad.shape[0])
        return for_inputs, None, grad.sum(0) if ctx.needs_input_grad[2] else None, None
