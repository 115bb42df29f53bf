"""pet's CPU kernels as torch operations. Where a kernel does not suit, each is the plain operation."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from transformers.activations import GELUActivation

from pet.data.layout import Layout
from pet.models.fast.matmuls import is_hooked
from pet.models.fast.native import Kernels, empty, kernels

# The kernels keep a few vectors for each key, or for a token's values, on the stack.
_LONGEST = 8192
# The kernel's lead shrinks as rows grow, and at twice this length torch's causal attention is as fast.
_LONGEST_CAUSAL = 1024


class Settings(NamedTuple):
    native: Kernels
    p: float  # This is the probability of dropout.
    saves: bool  # If true, the forward pass keeps what the backward pass needs.


def add_norm(residual: Tensor, update: Tensor, dropout: nn.Dropout | None, norm: nn.LayerNorm) -> Tensor:
    """Return `norm(residual + dropout(update))` for [tokens, width]."""
    native = kernels_for(residual, update)
    if native and suits_kernel(norm, dropout) and residual.shape == update.shape:
        inputs = residual.contiguous(), update.contiguous(), norm.weight.contiguous(), norm.bias.contiguous()
        return _AddNorm.apply(*inputs, norm.eps, settings_for(native, dropout))
    return norm(residual + (dropout(update) if dropout else update))


def dropout(inputs: Tensor, p: float, residual: Tensor | None = None) -> Tensor:
    """Return `residual + dropout(inputs)` for [tokens, width], or the second term if there is no first."""
    others = [] if residual is None else [residual]
    if (
        0 < p < 1
        and (native := kernels_for(inputs, *others))
        and all(t.shape == inputs.shape for t in others)
    ):
        return _Dropout.apply(inputs, residual, Settings(native, float(p), False))
    dropped = nn.functional.dropout(inputs, p) if p else inputs
    return dropped if residual is None else residual + dropped


def activate(activation: Any, inputs: Tensor) -> Tensor:
    """Apply the activation to [tokens, width]. torch rebuilds its own GELU for each number of tokens."""
    if (native := kernels_for(inputs)) and is_plain(activation, GELUActivation):
        return _Gelu.apply(inputs.contiguous(), native)
    return activation(inputs)


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    queries: Layout,
    keys: Layout,
    p: float,
    window: int | None,
    causal: bool = False,
    scale: float | None = None,
    bias: Tensor | None = None,
) -> Tensor | None:
    """Attend as `pet.models.attention.attend` does, or return None if the kernel does not suit."""
    suits = query.shape[2] == key.shape[2] == value.shape[2] and p < 1
    suits &= max(*queries.lengths, *keys.lengths) <= (_LONGEST_CAUSAL if causal else _LONGEST)
    suits &= bias is None or not bias.requires_grad
    if suits and (native := kernels_for(query, key, value)):
        inputs = query.contiguous(), key.contiguous(), value.contiguous()
        if bias is not None:  # The kernel reads a key's bias for a whole vector of queries.
            bias = nn.functional.pad(bias.float().mT, (0, -bias.shape[1] % native.lanes)).contiguous()
        # A decoder's rows are long, and their weights would outgrow all else that a block keeps.
        saves = not causal and torch.is_grad_enabled() and any(tensor.requires_grad for tensor in inputs)
        rows, reach = (
            _rows(queries, keys, native.lanes),
            min(_LONGEST if window is None else window, _LONGEST),
        )
        strides = (0, 0) if bias is None else bias.stride()[:2]
        scores = reach, 0 if causal else reach, float(scale or query.shape[2] ** -0.5), bias, *strides
        return _Attention.apply(*inputs, rows, scores, Settings(native, float(p), saves))
    return None


def kernels_for(*tensors: Tensor, any_width: bool = False) -> Kernels | None:
    if torch.compiler.is_compiling() or not all(t.is_cpu and t.dtype == torch.float32 for t in tensors):
        return None
    native, width = kernels(), tensors[0].shape[-1]
    return (
        native if native and (any_width or (width % native.lanes == 0 and width <= 16 * _LONGEST)) else None
    )


def suits_kernel(norm: nn.LayerNorm, dropout: nn.Dropout | None) -> bool:
    has_bias = is_plain(norm, nn.LayerNorm) and norm.elementwise_affine and norm.bias is not None
    return has_bias and (dropout is None or (is_plain(dropout, nn.Dropout) and dropout.p < 1))


def is_plain(module: Any, kind: type[nn.Module]) -> bool:
    """Say whether the module has its class's plain `forward` and no hooks, so that it need not be called."""
    return type(module).forward is kind.forward and "forward" not in vars(module) and not is_hooked(module)


def settings_for(native: Kernels, dropout: nn.Dropout | None) -> Settings:
    p = float(dropout.p) if dropout and dropout.training else 0.0
    return Settings(native, p, torch.is_grad_enabled())


def seed(p: float) -> int:
    """Draw from torch's stream, so that seeding or replaying it does the same for the kernels' dropout."""
    return int(torch.randint(2**63 - 1, ())) if p else 0


@lru_cache(maxsize=2)
def _rows(queries: Layout, keys: Layout, lanes: int) -> Tensor:
    """Build the kernels' array of `Row`. A batch needs one for all tokens and one for each row's first."""
    asked, lengths = np.array([[0, *queries.lengths], [0, *keys.lengths]], np.int64)
    return torch.from_numpy(np.stack([asked, lengths, -(-asked // lanes) * lengths], axis=1).cumsum(0))


class _AddNorm(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, residual: Tensor, update: Tensor, weight: Tensor, bias: Tensor, eps: float, how: Settings
    ) -> Tensor:
        native, p, saves = how
        out, normal = empty(*update.shape), empty(*update.shape) if saves else None
        inverse_deviation = empty(update.shape[0])
        ctx.native, ctx.dropout = native, (p, seed(p))
        arrays = residual, update, None, weight, bias, out, normal, inverse_deviation
        native.call("add_norm", *arrays, *update.shape, float(eps), *ctx.dropout)
        ctx.save_for_backward(weight, normal, inverse_deviation)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        weight, normal, inverse_deviation = ctx.saved_tensors
        outputs = empty(*normal.shape), empty(*normal.shape)
        arrays = grad.contiguous(), weight, normal, inverse_deviation, *outputs
        ctx.native.call("add_norm_backward", *arrays, *grad.shape, *ctx.dropout)
        for_weight = (grad * normal).sum(0) if ctx.needs_input_grad[2] else None
        return *outputs, for_weight, grad.sum(0) if ctx.needs_input_grad[3] else None, None, None


class _Dropout(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, residual: Tensor | None, how: Settings) -> Tensor:
        ctx.native, ctx.settings = how.native, (*inputs.shape, how.p, seed(how.p))
        residual, out = None if residual is None else residual.contiguous(), empty(*inputs.shape)
        how.native.call("dropout", inputs.contiguous(), residual, out, *ctx.settings)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        ctx.native.call("dropout", grad.contiguous(), None, out := empty(*grad.shape), *ctx.settings)
        return out, grad if ctx.needs_input_grad[1] else None, None


class _Gelu(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, native: Kernels) -> Tensor:
        ctx.native = native
        ctx.save_for_backward(inputs)
        native.call("gelu", inputs, None, None, out := empty(*inputs.shape), *inputs.shape)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        [inputs] = ctx.saved_tensors
        out = empty(*inputs.shape)
        ctx.native.call("gelu", inputs, None, grad.contiguous(), out, *inputs.shape)
        return out, None


class _Attention(torch.autograd.Function):
    """`scores` has how far a query sees before and after itself, the scale, and any bias with its strides."""

    @staticmethod
    def forward(
        ctx: Any, query: Tensor, key: Tensor, value: Tensor, rows: Tensor, scores: Any, how: Settings
    ) -> Tensor:
        (native, p, saves), (_, heads, size) = how, query.shape
        out = empty(*query.shape)
        weights = empty(int(rows[-1, 2]) * heads * native.lanes) if saves else None
        ctx.native, ctx.shape = native, (rows, len(rows) - 1, heads, key.shape[1], size, *scores, p, seed(p))
        native.call("attend", query, key, value, weights, out, *ctx.shape)
        ctx.save_for_backward(query, key, value, weights)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        query, key, *_ = saved = ctx.saved_tensors
        for_query, by_key = empty(*query.shape), [empty(len(key), *query.shape[1:]) for _ in "kv"]
        ctx.native.call("attend_backward", *saved, grad.contiguous(), for_query, *by_key, *ctx.shape)
        if key.shape[1] < query.shape[1]:
            by_key = [each.unflatten(1, (key.shape[1], -1)).sum(2) for each in by_key]
        return for_query, *by_key, None, None, None
