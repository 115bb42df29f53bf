"""BERT, and RoBERTa, XLM-R and ELECTRA, which differ from it in their embeddings and their head."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from torch import Tensor

from pet.data.batches import Batch
from pet.data.layout import Layout
from pet.models.architectures.base import Encoder, Stack
from pet.models.architectures.packed_stack import Projections, project_heads
from pet.models.attention import Attention
from pet.models.fast.sublayers import attention_output, feed_forward


class Bert(Encoder):
    blocks_path = "encoder.layer"
    can_average = True
    roles: ClassVar[Mapping[str, Sequence[str]]] = {
        "query": ["self.query"],
        "key": ["self.key"],
        "value": ["self.value"],
        "attention_output": ["attention.output.dense"],
        "feed_forward_in": ["intermediate.dense"],
        "feed_forward_out": ["*[0-9].output.dense"],
    }

    def positions(self, batch: Batch, layout: Layout) -> Tensor:
        return layout.positions

    def embed(self, batch: Batch, layout: Layout) -> Tensor:
        positions = self.positions(batch, layout)
        return self.base.embeddings(
            input_ids=batch.ids[None], token_type_ids=batch.types[None], position_ids=positions[None]
        )[0]

    def self_attention(self, layer: Any) -> tuple[Any, Sequence[Any]]:
        """Return the block's attention module, and its query, key, value and output layers."""
        own = layer.attention.self
        return own, (own.query, own.key, own.value, layer.attention.output.dense)

    def after_attention(self, layer: Any) -> Any:
        """Return the module with the dropout and the norm that follow attention."""
        return layer.attention.output

    def project(self, layer: Any, hidden: Tensor, terms: Any, asking: Tensor | None) -> Projections:
        own, (query, key, value, _) = self.self_attention(layer)
        return project_heads((query, key, value), hidden, asking, own.attention_head_size)

    def attention(self, layer: Any, terms: Any) -> Attention:
        return Attention(self.self_attention(layer)[0].dropout.p)

    def complete(self, layer: Any, context: Tensor, hidden: Tensor) -> Tensor:
        first, inner, last = self.after_attention(layer), layer.intermediate, layer.output
        _, (*_, dense) = self.self_attention(layer)
        hidden = attention_output(hidden, context, dense, first.dropout, first.LayerNorm)
        activation = inner.intermediate_act_fn
        return feed_forward(hidden, inner.dense, activation, last.dense, last.dropout, last.LayerNorm)

    def finish(self, hidden: Tensor, layout: Layout) -> Tensor:
        return self.network.classifier(self.network.dropout(self.base.pooler(hidden[:, None])))


class Roberta(Bert):
    def positions(self, batch: Batch, layout: Layout) -> Tensor:
        """Count from one past the padding token, and skip any that the text itself spells out."""
        padding = self.base.embeddings.padding_idx
        real = (batch.ids != padding).long()
        seen = real.cumsum(0)
        return (seen - (seen - real)[layout.starts][layout.rows]) * real + padding

    def finish(self, hidden: Tensor, layout: Layout) -> Tensor:
        if self.base.pooler:  # For multiple choice, it has BERT's head.
            return super().finish(hidden, layout)
        return self.network.classifier(hidden[:, None])


class Electra(Bert):
    """Its embeddings may be narrower than its blocks, and are then projected."""

    reads_first_token = False  # Its pretraining gave that token no task, so pet's own heads take the mean.
    rectifies_head = True

    @property
    def _projection(self) -> list[Any]:
        return [self.base.embeddings_project] if hasattr(self.base, "embeddings_project") else []

    @property
    def stacks(self) -> Sequence[Stack]:
        return [Stack(self.base, [*self.embedding_block, *self._projection], self.blocks)]

    def embed(self, batch: Batch, layout: Layout) -> Tensor:
        hidden = super().embed(batch, layout)
        return self._projection[0](hidden) if self._projection else hidden

    def finish(self, hidden: Tensor, layout: Layout) -> Tensor:
        summary = getattr(self.network, "sequence_summary", None)  # Only multiple choice has one.
        return self.network.classifier(summary(hidden[:, None]) if summary else hidden[:, None])
