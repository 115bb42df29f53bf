"""The RMS norms, the rotation and the gated feed-forward layers of a block like Llama's.

A layer that trains would keep its input for the backward pass. Here that input takes one kernel to compute
from what is kept anyway, so the backward pass computes it again, and a block keeps half as much.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from transformers.activations import SiLUActivation

from pet.models.fast import fused
from pet.models.fast.native import Kernels, empty

T = TypeVar("T")


def after_norm(norm: Any, hidden: Tensor, layers: Callable[[Tensor], T]) -> T:
    """Return `layers(norm(hidden))` for [tokens, width]."""
    native = fused.kernels_for(hidden)
    # Gemma's norm adds one to its weight, and has another name for its epsilon.
    if native and "variance_epsilon" in vars(norm) and fused.is_plain(norm, type(norm)):
        inputs = hidden.contiguous(), norm.weight, float(norm.variance_epsilon)
        return _without_keeping(partial(_RmsNorm.apply, *inputs, native), layers)
    return layers(norm(hidden))


def rotated(heads: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Rotate [tokens, heads, size] by factors of [tokens, 1, size]."""
    native, half = fused.kernels_for(heads, cos, sin), heads.shape[2] // 2
    if native and half % native.lanes == 0 and cos.shape == sin.shape == (len(heads), 1, 2 * half):
        return _Rotation.apply(heads, cos.contiguous(), sin.contiguous(), native)
    return heads * cos + heads.roll(half, -1) * sin


def suits(mlp: Any, hidden: Tensor) -> bool:
    """Say whether `feed_forward` can stand in for a call of the module."""
    if not (fused.kernels_for(hidden) and fused.is_plain(mlp, type(mlp))):
        return False
    return any(fused.is_plain(mlp.act_fn, kind) for kind in (SiLUActivation, nn.SiLU))


def feed_forward(norm: Any, mlp: Any, hidden: Tensor) -> Tensor:
    """Return `mlp(norm(hidden))`."""
    gate, up = after_norm(norm, hidden, lambda normed: (mlp.gate_proj(normed), mlp.up_proj(normed)))
    if native := fused.kernels_for(gate, up):
        product = partial(_SwiGlu.apply, gate.contiguous(), up.contiguous(), native)
        return _without_keeping(product, mlp.down_proj)
    return mlp.down_proj(mlp.act_fn(gate) * up)


def _without_keeping(compute: Callable[[], Tensor], layers: Callable[[Tensor], T]) -> T:
    """Return `layers(compute())`, and call `compute` again wherever the backward pass needs its result."""
    inputs = compute()
    # Activation checkpointing has hooks of its own, which these would override.
    if not torch.is_grad_enabled() or torch._C._autograd._top_saved_tensors_default_hooks(True):
        return layers(inputs)
    identity = id(inputs)  # The hooks live until the backward pass, and so must not refer to the tensor.

    def pack(tensor: Tensor) -> Callable[[], Tensor]:
        if id(tensor) == identity and not tensor._version:
            return compute
        return partial(_unchanged, tensor.detach(), tensor._version)

    with torch.autograd.graph.saved_tensors_hooks(pack, lambda packed: packed()):
        return layers(inputs)


def _unchanged(tensor: Tensor, version: int) -> Tensor:
    """Make the check that autograd leaves out for a tensor that hooks have saved."""
    if tensor._version != version:
        raise RuntimeError("A tensor that the backward pass needs was changed by an in-place operation.")
    return tensor


class _RmsNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, eps: float, native: Kernels) -> Tensor:
        ctx.native, ctx.eps = native, eps
        ctx.save_for_backward(inputs, weight)
        native.call("rms_norm", inputs, weight, None, out := empty(*inputs.shape), *inputs.shape, eps)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        inputs, weight = ctx.saved_tensors
        for_inputs, for_weight = empty(*inputs.shape), None
        ctx.native.call("rms_norm", inputs, weight, grad.contiguous(), for_inputs, *inputs.shape, ctx.eps)
        if ctx.needs_input_grad[1]:
            for_weight = (grad * nn.functional.rms_norm(inputs, weight.shape, eps=ctx.eps)).sum(0)
        return for_inputs, for_weight, None, None


class _Rotation(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, heads: Tensor, cos: Tensor, sin: Tensor, native: Kernels) -> Tensor:
        ctx.native, ctx.factors = native, (cos, sin)
        native.call("rotate", heads.contiguous(), cos, sin, out := empty(*heads.shape), *heads.shape, 0)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        ctx.native.call("rotate", grad.contiguous(), *ctx.factors, out := empty(*grad.shape), *grad.shape, 1)
        return out, None, None, None


class _SwiGlu(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, gate: Tensor, up: Tensor, native: Kernels) -> Tensor:
        ctx.native = native
        ctx.save_for_backward(gate, up)
        native.call("swiglu", gate, up, out := empty(*gate.shape), gate.numel())
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        gate, up = ctx.saved_tensors
        outputs = empty(*gate.shape), empty(*up.shape)
        ctx.native.call("swiglu_backward", gate, up, grad.contiguous(), *outputs, gate.numel())
        return *outputs, None
