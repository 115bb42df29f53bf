"""Llama, which SmolLM2 is, and its relatives: Mistral with its window, and Qwen with norms on its heads."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from pet.data.batches import Batch
from pet.models.architectures.base import Decoder, narrow
from pet.models.layout import Layout


class Llama(Decoder):
    @property
    def blocks(self) -> Sequence[Any]:
        return self.base.layers

    def embed(self, batch: Batch, layout: Layout) -> Tensor:
        return self.base.embed_tokens(batch.ids)

    def project(
        self, layer: Any, hidden: Tensor, positions: Tensor, asking: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor]:
        attention, hidden = layer.self_attn, layer.input_layernorm(hidden)
        query, key, value = (
            projection(hidden).unflatten(-1, (-1, attention.head_dim))
            for projection in (attention.q_proj, attention.k_proj, attention.v_proj)
        )
        if hasattr(attention, "q_norm"):
            query, key = attention.q_norm(query), attention.k_norm(key)
        cos, sin = (part[0, :, None] for part in self.base.rotary_emb(hidden, positions[None]))
        return narrow(_rotated(query, cos, sin), asking), _rotated(key, cos, sin), value

    def attention_dropout(self, layer: Any) -> float:
        return layer.self_attn.attention_dropout

    def window(self, layer: Any) -> int | None:
        """Qwen's layers each say theirs. It counts the query's own position."""
        size = getattr(
            layer.self_attn, "sliding_window", getattr(self.network.config, "sliding_window", None)
        )
        return None if size is None else size - 1

    def complete(self, layer: Any, context: Tensor, hidden: Tensor) -> Tensor:
        hidden = hidden + layer.self_attn.o_proj(context)
        return hidden + layer.mlp(layer.post_attention_layernorm(hidden))

    def last_states(self, hidden: Tensor) -> Tensor:
        return self.base.norm(hidden)


def _rotated(heads: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = heads.chunk(2, dim=-1)
    return heads * cos + torch.cat([-second, first], dim=-1) * sin
