"""A linear layer's matmul in the precision that is in force, whichever type its weight is held in."""

from typing import Any

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D


def compute_dtype(tensor: Tensor) -> torch.dtype:
    """Return the type in which matmuls with the tensor are computed now."""
    device = tensor.device.type
    is_mixed = torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device)
    return torch.get_autocast_dtype(device) if is_mixed else torch.float32


def linear(layer: Any, inputs: Tensor) -> Tensor:
    """Apply the layer, without keeping a converted copy of its weight for the backward pass."""
    weight, dtype = layer.weight.T if isinstance(layer, Conv1D) else layer.weight, compute_dtype(inputs)
    inputs, bias = inputs.to(dtype), None if layer.bias is None else layer.bias.to(dtype)
    matmul = nn.functional.linear if weight.dtype == dtype else _Converting.apply
    return matmul(inputs, weight, bias)


class _Converting(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(inputs if weight.requires_grad else None, weight)
        # Detached from the view that it may be, since the caller may add to it in place.
        return nn.functional.linear(inputs, weight.to(inputs.dtype), bias).detach()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (inputs, weight), flat = ctx.saved_tensors, grad.reshape(-1, grad.shape[-1])
        for_inputs, for_weight, for_bias = ctx.needs_input_grad
        return (
            grad @ weight.to(grad.dtype) if for_inputs else None,
            flat.T @ inputs.reshape(len(flat), -1) if for_weight else None,
            flat.sum(0) if for_bias else None,
        )
