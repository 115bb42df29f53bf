"""ModernBERT: rotary positions, a sliding window in most layers, and one layer for query, key and value."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from torch import Tensor

from pet.data.batches import Batch
from pet.data.layout import Layout, Read
from pet.models.architectures.base import Encoder
from pet.models.architectures.llama import rotated, rotation
from pet.models.architectures.packed_stack import Projections, select_tokens
from pet.models.attention import Attention


class ModernBert(Encoder):
    blocks_path = "layers"
    rectifies_head = True
    roles: ClassVar[Mapping[str, Sequence[str]]] = {
        "query": ["attn.Wqkv"],
        "key": ["attn.Wqkv"],
        "value": ["attn.Wqkv"],
        "attention_output": ["attn.Wo"],
        "feed_forward_in": ["mlp.Wi"],
        "feed_forward_out": ["mlp.Wo"],
    }

    def __init__(self, network: Any) -> None:
        super().__init__(network)
        self.reads_first_token = network.config.classifier_pooling == "cls"
        self.pooling = "first" if self.reads_first_token else "mean"

    def read_by_head(self, batch: Batch, layout: Layout) -> Read | None:
        return layout.first_tokens if self.reads_first_token else None

    def embed(self, batch: Batch, layout: Layout) -> Tensor:
        return self.base.embeddings(input_ids=batch.ids)

    def position_terms(self, hidden: Tensor, layout: Layout) -> Any:
        kinds, positions = {*self.network.config.layer_types}, layout.positions[None]
        return {kind: rotation(*self.base.rotary_emb(hidden, positions, kind)) for kind in kinds}

    def project(self, layer: Any, hidden: Tensor, terms: Any, asking: Tensor | None) -> Projections:
        projected = layer.attn.Wqkv(layer.attn_norm(hidden))
        query, key, value = projected.unflatten(-1, (3, -1, layer.attn.head_dim)).unbind(1)
        query, key = (rotated(heads, *terms[layer.attention_type]) for heads in (query, key))
        return select_tokens(query, asking), key, value

    def attention(self, layer: Any, terms: Any) -> Attention:
        window = self.network.config.sliding_window if layer.attention_type == "sliding_attention" else None
        return Attention(layer.attn.attention_dropout, window=window)

    def complete(self, layer: Any, context: Tensor, hidden: Tensor) -> Tensor:
        hidden = hidden + layer.attn.out_drop(layer.attn.Wo(context))
        return hidden + layer.mlp(layer.mlp_norm(hidden))

    def last_states(self, hidden: Tensor) -> Tensor:
        return self.base.final_norm(hidden)

    def finish(self, hidden: Tensor, layout: Layout) -> Tensor:
        pooled = layout.mean(hidden)  # Under `cls` pooling, the head reads only one token of each row.
        return self.network.classifier(self.network.drop(self.network.head(pooled)))
