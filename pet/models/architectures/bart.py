"""BART and Marian, with a norm after each sublayer, and mBART, with one before each and one at the end."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from pet.data.batches import Batch
from pet.data.layout import Layout
from pet.models.architectures.base import Stack
from pet.models.architectures.encoder_decoders import EncoderDecoder, embeddings_of
from pet.models.architectures.packed_stack import PackedStack, Projections, ReadsSource, project_heads
from pet.models.attention import Attention
from pet.models.fast import fused
from pet.models.placeholders import is_placeholder


class Bart(EncoderDecoder):
    @property
    def stacks(self) -> Sequence[Stack]:
        return [Stack(stack, embeddings_of(stack), stack.layers) for stack in (self.encoder, self.decoder)]

    def packed(self, encoder: Any, decoder: Any) -> tuple[PackedStack, ReadsSource]:
        return _BartEncoder(encoder), _BartDecoder(decoder)

    def word_logits(self, hidden: Tensor) -> Tensor:
        logits = self.output_layer(hidden)
        return logits if is_placeholder(logits) else logits.add_(self.network.final_logits_bias)


class _BartEncoder(PackedStack):
    def __init__(self, stack: Any) -> None:
        self.stack, self._norms_first = stack, hasattr(stack, "layer_norm")

    @property
    def blocks(self) -> Sequence[Any]:
        return self.stack.layers

    def embed(self, batch: Batch, layout: Layout) -> Tensor:
        stack = self.stack
        hidden = stack.embed_tokens(batch.ids) * getattr(stack, "embed_scale", 1.0)
        hidden = hidden + stack.embed_positions(None, position_ids=layout.positions).view_as(hidden)
        return _dropped(
            stack, stack.layernorm_embedding(hidden) if hasattr(stack, "layernorm_embedding") else hidden
        )

    def project(self, layer: Any, hidden: Tensor, terms: Any, asking: Tensor | None) -> Projections:
        own, hidden = layer.self_attn, self._entering(layer.self_attn_layer_norm, hidden)
        return project_heads((own.q_proj, own.k_proj, own.v_proj), hidden, asking, own.head_dim)

    def attention(self, layer: Any, terms: Any) -> Attention:
        return Attention(layer.self_attn.dropout, layer.self_attn.is_causal)

    def complete(self, layer: Any, context: Tensor, hidden: Tensor) -> Tensor:
        hidden = self._leaving(layer, layer.self_attn_layer_norm, layer.self_attn.out_proj(context), hidden)
        return self._feed_forward(layer, hidden)

    def last_states(self, hidden: Tensor) -> Tensor:
        return self.stack.layer_norm(hidden) if self._norms_first else hidden

    def _feed_forward(self, layer: Any, hidden: Tensor) -> Tensor:
        inner = fused.activate(layer.activation_fn, layer.fc1(self._entering(layer.final_layer_norm, hidden)))
        update = layer.fc2(fused.dropout(inner, layer.activation_dropout * layer.training))
        return self._leaving(layer, layer.final_layer_norm, update, hidden)

    def _entering(self, norm: Any, hidden: Tensor) -> Tensor:
        return norm(hidden) if self._norms_first else hidden

    def _leaving(self, layer: Any, norm: Any, update: Tensor, hidden: Tensor) -> Tensor:
        if self._norms_first:
            return _dropped(layer, update, hidden)
        return fused.add_norm(hidden, _dropped(layer, update), None, norm)


class _BartDecoder(_BartEncoder, ReadsSource):
    def ask_source(
        self, layer: Any, context: Tensor, hidden: Tensor, source: Tensor
    ) -> tuple[Tensor, Projections]:
        hidden = self._leaving(layer, layer.self_attn_layer_norm, layer.self_attn.out_proj(context), hidden)
        own, asking = layer.encoder_attn, self._entering(layer.encoder_attn_layer_norm, hidden)
        flat = own.q_proj(asking), own.k_proj(source), own.v_proj(source)
        query, key, value = (each.unflatten(1, (-1, own.head_dim)) for each in flat)
        return hidden, (query, key, value)

    def complete(self, layer: Any, context: Tensor, hidden: Tensor) -> Tensor:
        hidden = self._leaving(
            layer, layer.encoder_attn_layer_norm, layer.encoder_attn.out_proj(context), hidden
        )
        return self._feed_forward(layer, hidden)


def _dropped(owner: Any, update: Tensor, residual: Tensor | None = None) -> Tensor:
    return fused.dropout(update, owner.dropout * owner.training, residual)
