"""Llama, which SmolLM2 is, and the decoders that differ from it in a detail or two.

Mistral has a window, Qwen has norms on its heads, and SmolLM3 leaves out the rotation in some layers.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from pet.data.batches import Batch
from pet.data.layout import Layout
from pet.models.architectures.base import Decoder
from pet.models.architectures.packed_stack import Projections, for_matmuls, project_heads, select_tokens
from pet.models.attention import Attention
from pet.models.fast import gated


class Llama(Decoder):
    blocks_path = "layers"
    is_gated = True

    def embed(self, batch: Batch, layout: Layout) -> Tensor:
        return self.base.embed_tokens(batch.ids)

    def position_terms(self, hidden: Tensor, layout: Layout) -> Any:
        return rotation(*self.base.rotary_emb(hidden, layout.positions[None]))

    def project(self, layer: Any, hidden: Tensor, terms: Any, asking: Tensor | None) -> Projections:
        query, key, value = self.heads(layer, hidden)
        if getattr(layer.self_attn, "use_rope", True):
            query, key = rotated(query, *terms), rotated(key, *terms)
        return select_tokens(query, asking), key, value

    def heads(self, layer: Any, hidden: Tensor) -> Projections:
        """Return the query, key and value before the rotation."""
        own = layer.self_attn
        layers = partial(project_heads, (own.q_proj, own.k_proj, own.v_proj), asking=None, size=own.head_dim)
        query, key, value = gated.after_norm(layer.input_layernorm, hidden, layers)
        if hasattr(own, "q_norm"):
            query, key = own.q_norm(query), own.k_norm(key)
        return query, key, value

    def attention(self, layer: Any, terms: Any) -> Attention:
        """Take the layer's window if it has one, or else the config's. Both count the query's position."""
        own = layer.self_attn
        size = getattr(own, "sliding_window", getattr(self.network.config, "sliding_window", None))
        return Attention(own.attention_dropout, True, None if size is None else size - 1, own.scaling)

    def complete(self, layer: Any, context: Tensor, hidden: Tensor) -> Tensor:
        hidden = hidden + layer.self_attn.o_proj(context)
        if gated.suits(layer.mlp, hidden):
            return hidden + gated.feed_forward(layer.post_attention_layernorm, layer.mlp, hidden)
        return hidden + layer.mlp(for_matmuls(layer.post_attention_layernorm(hidden)))

    def last_states(self, hidden: Tensor) -> Tensor:
        return self.base.norm(hidden)


class Phi3(Llama):
    """It has one layer for query, key and value, and dropout after each sublayer."""

    is_gated = False

    def heads(self, layer: Any, hidden: Tensor) -> Projections:
        attention, config = layer.self_attn, self.network.config
        heads = attention.qkv_proj(layer.input_layernorm(hidden)).unflatten(-1, (-1, attention.head_dim))
        return heads.split([config.num_attention_heads, *[config.num_key_value_heads] * 2], dim=1)

    def complete(self, layer: Any, context: Tensor, hidden: Tensor) -> Tensor:
        hidden = hidden + layer.resid_attn_dropout(layer.self_attn.o_proj(context))
        return hidden + layer.resid_mlp_dropout(layer.mlp(layer.post_attention_layernorm(hidden)))


class Olmo2(Llama):
    """Its norms come after each sublayer, and those of query and key span all heads."""

    is_gated = False

    def heads(self, layer: Any, hidden: Tensor) -> Projections:
        attention, hidden = layer.self_attn, for_matmuls(hidden)
        shape = (-1, attention.head_dim)
        return (
            attention.q_norm(attention.q_proj(hidden)).unflatten(-1, shape),
            attention.k_norm(attention.k_proj(hidden)).unflatten(-1, shape),
            attention.v_proj(hidden).unflatten(-1, shape),
        )

    def complete(self, layer: Any, context: Tensor, hidden: Tensor) -> Tensor:
        hidden = hidden + layer.post_attention_layernorm(layer.self_attn.o_proj(context))
        return hidden + layer.post_feedforward_layernorm(layer.mlp(for_matmuls(hidden)))


def rotation(cos: Tensor, sin: Tensor) -> tuple[Tensor, Tensor]:
    """Turn transformers' [1, tokens, size] into factors for a head, and for it with its halves swapped."""
    first, second = sin[0, :, None].chunk(2, dim=-1)
    return cos[0, :, None], torch.cat([-first, second], dim=-1)


def rotated(heads: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    if (size := cos.shape[-1]) < heads.shape[-1]:  # Some models rotate only a part of each head.
        return torch.cat([rotated(heads[..., :size], cos, sin), heads[..., size:]], dim=-1)
    return gated.rotated(heads, cos, sin)
