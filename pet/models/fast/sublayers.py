"""The two halves of a block like BERT's, after the attention itself.

Where nothing in one trains, it is a single operation with its backward pass written out. Then the biases are
added inside the kernels, buffers are overwritten, and only what the inputs' gradient needs is kept.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from transformers.activations import GELUActivation

from pet.models.fast import fused
from pet.models.fast.matmuls import Matmuls, matmuls_of
from pet.models.fast.native import empty


def attention_output(hidden: Tensor, context: Tensor, dense: Any, dropout: Any, norm: Any) -> Tensor:
    """Return `norm(hidden + dropout(dense(context)))`."""
    if frozen := _frozen(hidden, context, [dense], dropout, norm):
        return _Sublayer.apply(hidden.contiguous(), context, frozen)
    return fused.add_norm(hidden, dense(context), dropout, norm)


def feed_forward(hidden: Tensor, first: Any, activation: Any, last: Any, dropout: Any, norm: Any) -> Tensor:
    """Return `norm(hidden + dropout(last(activation(first(hidden)))))`."""
    frozen = _frozen(hidden, hidden, [first, last], dropout, norm)
    if frozen and fused.is_plain(activation, GELUActivation):
        return _Sublayer.apply(hidden.contiguous(), None, frozen)
    return fused.add_norm(hidden, last(fused.activate(activation, first(hidden))), dropout, norm)


class _Frozen(NamedTuple):
    first: Matmuls
    last: Matmuls  # In the attention's output, this is `first` again.
    norm: nn.LayerNorm
    settings: fused.Settings


def _frozen(hidden: Tensor, inputs: Tensor, layers: list[Any], dropout: Any, norm: Any) -> _Frozen | None:
    native = fused.kernels_for(inputs, hidden)
    if not native or not fused.suits_kernel(norm, dropout):
        return None
    matmuls = [found for layer in layers if (found := matmuls_of(layer, inputs))]
    if len(matmuls) < len(layers) or any(layer.out_features % native.lanes for layer in layers):
        return None
    tensors = (tensor for module in (*layers, norm) for tensor in (module.weight, module.bias))
    if torch.is_grad_enabled() and any(tensor is not None and tensor.requires_grad for tensor in tensors):
        return None
    return _Frozen(matmuls[0], matmuls[-1], norm, fused.settings_for(native, dropout))


def _bias(matmuls: Matmuls) -> Tensor | None:
    return None if matmuls.layer.bias is None else matmuls.layer.bias.float()


class _Sublayer(torch.autograd.Function):
    """This computes the attention's output, or the feed-forward layers if it is given no context."""

    @staticmethod
    def forward(ctx: Any, hidden: Tensor, context: Tensor | None, frozen: _Frozen) -> Tensor:
        first, last, norm, (native, p, saves) = frozen
        inputs, wide = context, None
        if inputs is None:
            wide = first.forward(hidden, first.layer.weight)
            inputs = empty(*wide.shape) if saves else wide
            native.call("gelu", wide, _bias(first), None, inputs, *wide.shape)
        update = last.forward(inputs, last.layer.weight)
        out, deviations = empty(*update.shape) if saves else update, empty(update.shape[0])
        ctx.frozen, ctx.dropout = frozen, (p, fused.seed(p))
        arrays = hidden, update, _bias(last), norm.weight, norm.bias, out, update, deviations
        # The normalised values take the place of `update`.
        native.call("add_norm", *arrays, *update.shape, float(norm.eps), *ctx.dropout)
        if saves:
            ctx.save_for_backward(update, deviations, wide)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor | None, None]:
        normal, deviations, wide = ctx.saved_tensors
        first, last, norm, (native, _, _) = ctx.frozen
        for_hidden, for_update = empty(*normal.shape), empty(*normal.shape)
        arrays = grad.contiguous(), norm.weight, normal, deviations, for_hidden, for_update
        native.call("add_norm_backward", *arrays, *grad.shape, *ctx.dropout)
        for_inputs = last.backward(for_update, last.layer.weight)
        if wide is None:
            return for_hidden, for_inputs, None
        native.call("gelu", wide, _bias(first), for_inputs, for_inputs, *wide.shape)
        return for_hidden.add_(first.backward(for_inputs, first.layer.weight)), None, None
