"""DistilBERT."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from torch import Tensor

from pet.data.batches import Batch
from pet.data.layout import Layout
from pet.models.architectures.base import Encoder
from pet.models.architectures.packed_stack import Projections, project_heads
from pet.models.attention import Attention
from pet.models.fast.sublayers import attention_output, feed_forward


class DistilBert(Encoder):
    blocks_path = "transformer.layer"
    can_average = rectifies_head = True
    roles: ClassVar[Mapping[str, Sequence[str]]] = {
        "query": ["q_lin"],
        "key": ["k_lin"],
        "value": ["v_lin"],
        "attention_output": ["out_lin"],
        "feed_forward_in": ["lin1"],
        "feed_forward_out": ["lin2"],
    }

    def embed(self, batch: Batch, layout: Layout) -> Tensor:
        return self.base.embeddings(batch.ids[None], position_ids=layout.positions[None])[0]

    def project(self, layer: Any, hidden: Tensor, terms: Any, asking: Tensor | None) -> Projections:
        own = layer.attention
        return project_heads((own.q_lin, own.k_lin, own.v_lin), hidden, asking, own.attention_head_size)

    def attention(self, layer: Any, terms: Any) -> Attention:
        return Attention(layer.attention.dropout.p)

    def complete(self, layer: Any, context: Tensor, hidden: Tensor) -> Tensor:
        hidden = attention_output(hidden, context, layer.attention.out_lin, None, layer.sa_layer_norm)
        ffn = layer.ffn
        return feed_forward(hidden, ffn.lin1, ffn.activation, ffn.lin2, ffn.dropout, layer.output_layer_norm)

    def finish(self, hidden: Tensor, layout: Layout) -> Tensor:
        return self.network.classifier(self.network.dropout(self.network.pre_classifier(hidden).relu()))
