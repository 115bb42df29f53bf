"""Tensors that have a shape and take no memory. They stand for the weights of another pipeline stage."""

from collections.abc import Sequence

import torch
from torch import Tensor


def placeholder(shape: Sequence[int], device: torch.device) -> Tensor:
    """Make a tensor of NaN that takes no memory, so that a use by mistake can't go unnoticed."""
    return torch.full((), torch.nan, device=device).as_strided([*shape], [0] * len(shape))


def is_placeholder(tensor: Tensor) -> bool:
    return tensor.dim() > 0 and not any(tensor.stride())


def zeros_if_held(like: Tensor, shape: Sequence[int]) -> Tensor:
    return (
        placeholder(shape, like.device)
        if is_placeholder(like)
        else like.new_zeros([*shape], dtype=torch.float32)
    )
