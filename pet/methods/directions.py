"""The leading right singular vectors of a layer's inputs X, found from one batch after another.

Each step is one power iteration on XᵀX, in which the directions so far stand for the earlier batches (Yang et
al. 2018, "History PCA"). The product arrives as the gradient of the basis. So the trainer sums it over
micro-batches and processes, and no token counts twice when a pass is repeated.
"""

from typing import Any

import torch
from torch import Tensor, nn


class Directions(nn.Module):
    strengths: Tensor  # These are the squared singular values.

    def __init__(self, count: int, width: int, device: torch.device) -> None:
        super().__init__()
        random = torch.linalg.qr(torch.randn(width, min(count, width))).Q.T
        self.basis = nn.Parameter(random.contiguous().to(device))  # Its rows are orthonormal.
        self.register_buffer("strengths", torch.zeros(len(random), device=device))

    def watch(self, layer: nn.Module, inputs: tuple[Tensor], output: Tensor) -> Tensor:
        """Serve as a layer's forward hook."""
        return _Watch.apply(output, inputs[0].detach(), self.basis)

    @torch.no_grad()
    def update(self) -> None:
        if self.basis.grad is not None and self.basis.grad.any():
            product = self.strengths[:, None] * self.basis + self.basis.grad
            _, self.strengths, rows = torch.linalg.svd(product, full_matrices=False)
            self.basis.copy_(rows)


class _Watch(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, output: Tensor, inputs: Tensor, basis: Tensor) -> Tensor:
        ctx.save_for_backward(inputs, basis)
        return output.clone()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, Tensor]:
        inputs, basis = ctx.saved_tensors
        # Padding gets no gradient, and neither does any other token on which the loss can't depend.
        counted = (inputs.float() * grad.any(-1, keepdim=True)).flatten(0, -2)
        return grad, None, basis @ counted.T @ counted
