"""T5 and mT5: RMS norms before each sublayer, and a bias for each distance in the place of positions."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from torch import Tensor

from pet.data.batches import Batch
from pet.data.layout import Layout
from pet.models.architectures.base import Stack
from pet.models.architectures.encoder_decoders import EncoderDecoder, embeddings_of
from pet.models.architectures.packed_stack import (
    PackedStack,
    Projections,
    ReadsSource,
    for_matmuls,
    project_heads,
)
from pet.models.attention import Attention
from pet.models.fast import fused, gated


class T5(EncoderDecoder):
    """The first layer of a stack works out the bias for relative positions, and hands it on to the others."""

    @property
    def stacks(self) -> Sequence[Stack]:
        return [
            Stack(part, embeddings_of(part), part.block, [_attention(part.block[0]).relative_attention_bias])
            for part in (self.encoder, self.decoder)
        ]

    def let_any_layer_be_first(self) -> None:
        for stack in self.stacks:
            [table] = stack.common
            for attention in map(_attention, stack.layers[1:]):
                # This avoids registering a submodule, which would give the table more names.
                vars(attention).update(has_relative_attention_bias=True, relative_attention_bias=table)

    def as_layer_output(self, hidden: Tensor) -> Any:
        return hidden, None, None

    def packed(self, encoder: Any, decoder: Any) -> tuple[PackedStack, ReadsSource]:
        return _T5Encoder(encoder), _T5Decoder(decoder)

    def word_logits(self, hidden: Tensor) -> Tensor:
        scales = getattr(self.network.config, "scale_decoder_outputs", False)
        return self.output_layer(hidden * hidden.shape[1] ** -0.5 if scales else hidden)


class _T5Encoder(PackedStack):
    def __init__(self, stack: Any) -> None:
        self.stack = stack

    @property
    def blocks(self) -> Sequence[Any]:
        return self.stack.block

    def embed(self, batch: Batch, layout: Layout) -> Tensor:
        return _dropped(self.stack, self.stack.embed_tokens(batch.ids))

    def position_terms(self, hidden: Tensor, layout: Layout) -> Tensor:
        return _attention(self.blocks[0]).compute_bias(*[max(layout.lengths)] * 2, hidden.device)[0]

    def project(self, layer: Any, hidden: Tensor, terms: Any, asking: Tensor | None) -> Projections:
        own = _attention(layer)
        layers = partial(project_heads, (own.q, own.k, own.v), asking=asking, size=own.key_value_proj_dim)
        return gated.after_norm(layer.layer[0].layer_norm, hidden, layers)

    def attention(self, layer: Any, terms: Any) -> Attention:
        return Attention(_attention(layer).dropout, self.stack.is_decoder, scale=1.0, bias=terms)

    def complete(self, layer: Any, context: Tensor, hidden: Tensor) -> Tensor:
        *_, attending, last = layer.layer
        own, dense = (
            attending.EncDecAttention if self.stack.is_decoder else _attention(layer),
            last.DenseReluDense,
        )
        hidden = _dropped(attending, own.o(context), hidden)
        inner = _dropped(dense, gated.after_norm(last.layer_norm, hidden, partial(_widened, dense)))
        if isinstance(weight := dense.wo.weight, Tensor) and weight.is_floating_point():
            inner = inner.to(weight.dtype)  # transformers rounds to the weight's type here.
        return _dropped(last, dense.wo(inner), hidden)

    def last_states(self, hidden: Tensor) -> Tensor:
        return _dropped(self.stack, self.stack.final_layer_norm(hidden))


class _T5Decoder(_T5Encoder, ReadsSource):
    def ask_source(
        self, layer: Any, context: Tensor, hidden: Tensor, source: Tensor
    ) -> tuple[Tensor, Projections]:
        first, second, _ = layer.layer
        hidden, own = _dropped(first, first.SelfAttention.o(context), hidden), second.EncDecAttention
        flat = gated.after_norm(second.layer_norm, hidden, own.q), own.k(source), own.v(source)
        query, key, value = (each.unflatten(1, (-1, own.key_value_proj_dim)) for each in flat)
        return hidden, (query, key, value)


def _attention(layer: Any) -> Any:
    return layer.layer[0].SelfAttention


def _widened(dense: Any, hidden: Tensor) -> Tensor:
    hidden = for_matmuls(hidden)
    if hasattr(dense, "wi"):
        return dense.act(dense.wi(hidden))
    return dense.act(dense.wi_0(hidden)) * dense.wi_1(hidden)


def _dropped(owner: Any, update: Tensor, residual: Tensor | None = None) -> Tensor:
    return fused.dropout(update, owner.dropout.p * owner.dropout.training, residual)
