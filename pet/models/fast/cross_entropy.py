"""The cross entropy over a vocabulary, whose gradient is the only further array of the logits' size."""

from typing import Any

import torch
from torch import Tensor

from pet.models.fast import fused
from pet.models.fast.native import Kernels, empty


def summed_cross_entropy(logits: Tensor, labels: Tensor, smoothing: float) -> Tensor:
    if native := fused.kernels_for(logits, any_width=True):
        return _CrossEntropy.apply(logits.contiguous(), labels[:, None], smoothing, native)
    return torch.nn.functional.cross_entropy(logits, labels, reduction="sum", label_smoothing=smoothing)


class _CrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: Tensor, labels: Tensor, smoothing: float, native: Kernels) -> Tensor:
        native.call("log_sum_exp", logits, log_sums := empty(len(logits)), *logits.shape)
        ctx.native, ctx.smoothing = native, smoothing
        ctx.save_for_backward(logits, labels, log_sums)
        right = logits.gather(1, labels)[:, 0]
        return (log_sums - (right.lerp(logits.mean(1), smoothing) if smoothing else right)).sum()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (logits, labels, log_sums), scale = ctx.saved_tensors, float(grad)
        out, spread = empty(*logits.shape), scale * ctx.smoothing / logits.shape[1]
        ctx.native.call("softmax", logits, log_sums, out, *logits.shape, scale, spread)
        right = out.new_full(labels.shape, -scale * (1 - ctx.smoothing))
        return out.scatter_add_(1, labels, right), None, None, None
