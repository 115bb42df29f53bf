"""DistilBERT."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from torch import Tensor

from pet.data.batches import Batch
from pet.models.architectures.base import Encoder, for_matmuls, select_tokens
from pet.models.attention import Attention
from pet.models.fast.sublayers import attention_output, feed_forward
from pet.models.layout import Layout


class DistilBert(Encoder):
    roles: ClassVar[Mapping[str, Sequence[str]]] = {
        "query": ["q_lin"],
        "key": ["k_lin"],
        "value": ["v_lin"],
        "attention_output": ["out_lin"],
        "feed_forward_in": ["lin1"],
        "feed_forward_out": ["lin2"],
    }

    @property
    def blocks(self) -> Sequence[Any]:
        return self.base.transformer.layer

    def embed(self, batch: Batch, layout: Layout) -> Tensor:
        return self.base.embeddings(batch.ids[None], position_ids=layout.positions[None])[0]

    def project(
        self, layer: Any, hidden: Tensor, terms: Any, asking: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor]:
        attention, hidden = layer.attention, for_matmuls(hidden)
        heads = (attention.n_heads, attention.attention_head_size)
        return (
            attention.q_lin(select_tokens(hidden, asking)).unflatten(-1, heads),
            attention.k_lin(hidden).unflatten(-1, heads),
            attention.v_lin(hidden).unflatten(-1, heads),
        )

    def attention(self, layer: Any, terms: Any) -> Attention:
        return Attention(layer.attention.dropout.p)

    def complete(self, layer: Any, context: Tensor, hidden: Tensor) -> Tensor:
        hidden = attention_output(hidden, context, layer.attention.out_lin, None, layer.sa_layer_norm)
        ffn = layer.ffn
        return feed_forward(hidden, ffn.lin1, ffn.activation, ffn.lin2, ffn.dropout, layer.output_layer_norm)

    def finish(self, hidden: Tensor, layout: Layout) -> Tensor:
        return self.network.classifier(self.network.dropout(self.network.pre_classifier(hidden).relu()))
