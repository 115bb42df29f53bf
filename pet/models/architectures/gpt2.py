"""GPT-2: learned positions, norms before each sublayer, and one layer for query, key and value."""

from typing import Any

from torch import Tensor

from pet.data.batches import Batch
from pet.data.layout import Layout
from pet.models.architectures.base import Decoder
from pet.models.architectures.packed_stack import Projections, select_tokens
from pet.models.attention import Attention


class Gpt2(Decoder):
    blocks_path = "h"

    def embed(self, batch: Batch, layout: Layout) -> Tensor:
        return self.base.drop(self.base.wte(batch.ids) + self.base.wpe(layout.positions))

    def project(self, layer: Any, hidden: Tensor, terms: Any, asking: Tensor | None) -> Projections:
        projected = layer.attn.c_attn(layer.ln_1(hidden))
        query, key, value = projected.unflatten(-1, (3, -1, layer.attn.head_dim)).unbind(1)
        return select_tokens(query, asking), key, value

    def attention(self, layer: Any, terms: Any) -> Attention:
        return Attention(layer.attn.attn_dropout.p, causal=True)

    def complete(self, layer: Any, context: Tensor, hidden: Tensor) -> Tensor:
        hidden = hidden + layer.attn.resid_dropout(layer.attn.c_proj(context))
        return hidden + layer.mlp(layer.ln_2(hidden))

    def last_states(self, hidden: Tensor) -> Tensor:
        return self.base.ln_f(hidden)
