"""BERT, and RoBERTa and XLM-R, which differ from it in their positions and their head."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from torch import Tensor

from pet.data.batches import Batch
from pet.models.architectures.base import Encoder, narrow
from pet.models.fast.sublayers import attention_output, feed_forward
from pet.models.layout import Layout


class Bert(Encoder):
    roles: ClassVar[Mapping[str, Sequence[str]]] = {
        "query": ["self.query"],
        "key": ["self.key"],
        "value": ["self.value"],
        "attention_output": ["attention.output.dense"],
        "feed_forward_in": ["intermediate.dense"],
        "feed_forward_out": ["*[0-9].output.dense"],
    }

    @property
    def blocks(self) -> Sequence[Any]:
        return self.base.encoder.layer

    def positions(self, batch: Batch, layout: Layout) -> Tensor:
        return layout.positions

    def embed(self, batch: Batch, layout: Layout) -> Tensor:
        positions = self.positions(batch, layout)
        return self.base.embeddings(
            input_ids=batch.ids[None], token_type_ids=batch.types[None], position_ids=positions[None]
        )[0]

    def project(
        self, layer: Any, hidden: Tensor, positions: Tensor, asking: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor]:
        attention = layer.attention.self
        heads = (attention.num_attention_heads, attention.attention_head_size)
        return (
            attention.query(narrow(hidden, asking)).unflatten(-1, heads),
            attention.key(hidden).unflatten(-1, heads),
            attention.value(hidden).unflatten(-1, heads),
        )

    def attention_dropout(self, layer: Any) -> float:
        return layer.attention.self.dropout.p

    def complete(self, layer: Any, context: Tensor, hidden: Tensor) -> Tensor:
        first, inner, last = layer.attention.output, layer.intermediate, layer.output
        hidden = attention_output(hidden, context, first.dense, first.dropout, first.LayerNorm)
        activation = inner.intermediate_act_fn
        return feed_forward(hidden, inner.dense, activation, last.dense, last.dropout, last.LayerNorm)

    def finish(self, hidden: Tensor, layout: Layout) -> Tensor:
        return self.network.classifier(self.network.dropout(self.base.pooler(hidden[:, None])))


class Roberta(Bert):
    def positions(self, batch: Batch, layout: Layout) -> Tensor:
        """Counted from one past the padding token, and skipping any that the text itself spells out."""
        padding = self.base.embeddings.padding_idx
        real = (batch.ids != padding).long()
        seen = real.cumsum(0)
        before_row = (seen - real)[layout.starts][layout.rows]
        return (seen - before_row) * real + padding

    def finish(self, hidden: Tensor, layout: Layout) -> Tensor:
        """For multiple choice, it has BERT's head."""
        return (
            super().finish(hidden, layout) if self.base.pooler else self.network.classifier(hidden[:, None])
        )
