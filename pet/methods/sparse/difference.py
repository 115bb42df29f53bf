"""A tensor's k differences from its pretrained values, and their gradient without a dense one.

The differences are written into the tensor itself, k entries at each use. So the forward pass and the
gradient of the inputs cost what they do in a frozen layer, in any precision.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from pet.models.placeholders import is_placeholder, zeros_if_held
from pet.models.substitution import Place, restore, substitute

Gradient = Callable[[Tensor, Tensor], Tensor]
"""This maps a layer's input and the gradient of its output to the gradient of the k differences."""


class SparseDelta(nn.Module):
    indices: Tensor  # These k indices are flat and sorted.
    pretrained: Tensor  # These are the pretrained weights at those indices.

    def __init__(self, places: Sequence[Place], indices: Tensor) -> None:
        """Install the differences at once, in all the places that hold one tensor."""
        super().__init__()
        weight = getattr(*places[0]).requires_grad_(False)
        if not is_placeholder(weight):
            weight.data = weight.data.contiguous()
        self.register_buffer("indices", indices.to(weight.device))
        self.register_buffer("pretrained", weight.detach().flatten()[self.indices].float())
        self.values = nn.Parameter(zeros_if_held(weight, indices.shape))
        self._shape, self._dtype = weight.shape, weight.dtype
        self._places = places
        self._in_layer = False
        self._hooks = []
        for module, attribute in places:
            if attribute == "weight" and (gradient := self._sampled_gradient(module)):
                leave = partial(self._leave, gradient)
                self._hooks.append(module.register_forward_pre_hook(self._enter))
                self._hooks.append(module.register_forward_hook(leave, always_call=True))
        substitute(places, self)

    def forward(self, weight: Tensor) -> Tensor:
        if is_placeholder(weight):
            return weight
        self._write(weight)
        # Biases, norms and any weight that is read outside its layer get their gradient from the dense one.
        return weight if self._in_layer else _FromDense.apply(weight, self.values, self.indices)

    def merge(self) -> None:
        restore(self._places)
        for hook in self._hooks:
            hook.remove()
        self._write(getattr(*self._places[0]))

    def _write(self, weight: Tensor) -> None:
        """Write the sums. A 16-bit weight rounds them as autocast would, and the differences stay exact."""
        if weight.dtype != self._dtype:  # A stored delta is loaded before the weight gets its final type.
            self._dtype, self.pretrained = weight.dtype, self.pretrained.to(weight.dtype).float()
        # `data` hides this from autograd, since a layer that runs twice only writes the same values again.
        weight.data.view(-1)[self.indices] = (self.pretrained + self.values.detach()).to(weight.dtype)

    def _enter(self, *_: Any) -> None:
        self._in_layer = True

    def _leave(self, gradient: Gradient, _: Any, inputs: Sequence[Tensor], output: Tensor | None) -> Any:
        self._in_layer = False
        if output is None or not (torch.is_grad_enabled() and self.values.requires_grad):
            return output
        return _Sampled.apply(output, inputs[0].detach(), self.values, gradient)

    def _sampled_gradient(self, module: nn.Module) -> Gradient | None:
        if isinstance(module, nn.Linear):
            return lambda inputs, grad: self._sampled_matmul(grad, inputs)
        if isinstance(module, Conv1D):  # This is a linear layer that holds its weight transposed.
            return self._sampled_matmul
        if type(module) is nn.Embedding:
            return partial(self._lookups, module.padding_idx)
        return None

    def _sampled_matmul(self, left: Tensor, right: Tensor) -> Tensor:
        """Return the k entries of leftᵀ right in fp32, the only dtype for which the CPU has a kernel."""
        height, width = self._shape
        left, right = left.reshape(-1, height).float(), right.reshape(-1, width).float()
        if left.is_mps:  # MPS has no sampled matmul.
            return (left.T @ right).flatten()[self.indices]
        row_starts = torch.searchsorted(self.indices, torch.arange(height + 1, device=left.device) * width)
        columns, zeros = self.indices % width, torch.zeros_like(self.pretrained)
        pattern = torch.sparse_csr_tensor(row_starts, columns, zeros, self._shape, check_invariants=False)
        if left.is_cpu:
            left, right = _by_columns(left), _by_columns(right)
        return torch.sparse.sampled_addmm(pattern, left.T, right, beta=0).values()

    def _lookups(self, padding: int | None, ids: Tensor, grad: Tensor) -> Tensor:
        """Sum each entry's gradient over the tokens that looked up its row."""
        ids, (height, width) = ids.flatten(), self._shape
        # One token stands for all that share its row, and a last slot of zeros for the rows that none used.
        slot = ids.new_full((height,), len(ids))
        slot.scatter_reduce_(0, ids, torch.arange(len(ids), dtype=ids.dtype, device=ids.device), "amin")
        sums = self.pretrained.new_zeros(len(ids) + 1, width)
        sums.index_add_(0, slot[ids], grad.reshape(-1, width).float())
        if padding is not None:
            slot[padding].fill_(len(ids))  # To assign a number would copy it from the host, and wait.
        return sums[slot[self.indices // width], self.indices % width]


def _by_columns(matrix: Tensor) -> Tensor:
    """Copy to column-major order as the CPU's kernel would, but faster, in blocks that fit the cache."""
    return torch.cat([block.T for block in matrix.split(64)], dim=1).T


class _Sampled(torch.autograd.Function):
    """This passes a layer's output on, and in the backward pass gives the differences their gradient."""

    @staticmethod
    def forward(ctx: Any, output: Tensor, inputs: Tensor, values: Tensor, gradient: Gradient) -> Tensor:
        ctx.save_for_backward(inputs)
        ctx.gradient = gradient
        return output.detach()  # Given the tensor itself, torch would forbid the model to change it in place.

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, Tensor, None]:
        return grad, None, ctx.gradient(*ctx.saved_tensors, grad), None


class _FromDense(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, weight: Tensor, values: Tensor, indices: Tensor) -> Tensor:
        ctx.save_for_backward(indices)
        return weight.detach()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor, None]:
        return None, grad.flatten()[ctx.saved_tensors].float(), None
