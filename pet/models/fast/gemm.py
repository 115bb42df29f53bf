"""The matmul of `gemm.c`, and a frozen layer with LoRA as one operation on it."""

from typing import Any

import torch
from torch import Tensor, nn

from pet.models.fast.native import Kernels, empty

HIGHEST_RANK = 1024  # The kernel keeps a part of LoRA's matrices on the stack.


def can_read(*tensors: Tensor | None) -> bool:
    """Say whether each tensor holds fp32 values in this process's memory, as a sharded one does not."""
    return all(t is None or (type(t) in (Tensor, nn.Parameter) and _is_plain(t)) for t in tensors)


def _is_plain(tensor: Tensor) -> bool:
    return tensor.dtype == torch.float32 and tensor.is_cpu and tensor.is_contiguous() and tensor.numel() > 0


def gemm(native: Kernels, left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return `left @ right + bias`."""
    out = empty(left.shape[0], right.shape[1])
    sizes = *right.stride(), left.shape[0], *right.shape
    native.call("gemm", out, bias, left.contiguous(), right.data_ptr(), *sizes)
    return out


class LowRankLinear(torch.autograd.Function):
    """This adds the update while the frozen matmul's sums are still in the registers, in both directions."""

    @staticmethod
    def forward(
        ctx: Any, inputs: Tensor, down: Tensor, up: Tensor, layer: nn.Linear, scale: float, native: Kernels
    ) -> Tensor:
        (tokens, width), (outputs, rank), weight = inputs.shape, up.shape, layer.weight
        low, out = empty(tokens, rank), empty(tokens, outputs)
        ctx.native, ctx.sizes = native, (tokens, width, rank, outputs, float(scale))
        native.call("low_rank", inputs, weight, layer.bias, down, up, low, out, *ctx.sizes)
        ctx.save_for_backward(inputs if down.requires_grad else None, weight, down, up, low)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        tokens, width, rank, outputs, _ = ctx.sizes
        shapes = (tokens, rank), (tokens, width), (rank, width), (rank, outputs)
        for_low, for_inputs, for_down, for_up = (
            empty(*shape) if is_needed else None
            for shape, is_needed in zip(shapes, (True, *ctx.needs_input_grad), strict=False)
        )
        arrays = *ctx.saved_tensors, grad.contiguous(), for_low, for_inputs, for_down, for_up
        ctx.native.call("low_rank_backward", *arrays, *ctx.sizes)
        return for_inputs, for_down, None if for_up is None else for_up.T, None, None, None
