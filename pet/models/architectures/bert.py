"""BERT, and RoBERTa, XLM-R and ELECTRA, which differ from it in their embeddings and their head."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from torch import Tensor

from pet.data.batches import Batch
from pet.models.architectures.base import Encoder, Read, Stack, for_matmuls, select_tokens
from pet.models.attention import Attention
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
        self, layer: Any, hidden: Tensor, terms: Any, asking: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor]:
        attention, hidden = layer.attention.self, for_matmuls(hidden)
        heads = (attention.num_attention_heads, attention.attention_head_size)
        return (
            attention.query(select_tokens(hidden, asking)).unflatten(-1, heads),
            attention.key(hidden).unflatten(-1, heads),
            attention.value(hidden).unflatten(-1, heads),
        )

    def attention(self, layer: Any, terms: Any) -> Attention:
        return Attention(layer.attention.self.dropout.p)

    def complete(self, layer: Any, context: Tensor, hidden: Tensor) -> Tensor:
        first, inner, last = layer.attention.output, layer.intermediate, layer.output
        hidden = attention_output(hidden, context, first.dense, first.dropout, first.LayerNorm)
        activation = inner.intermediate_act_fn
        return feed_forward(hidden, inner.dense, activation, last.dense, last.dropout, last.LayerNorm)

    def finish(self, hidden: Tensor, layout: Layout) -> Tensor:
        return self.network.classifier(self.network.dropout(self.base.pooler(hidden[:, None])))


class Roberta(Bert):
    def positions(self, batch: Batch, layout: Layout) -> Tensor:
        return positions_after_padding(batch, layout, self.base.embeddings.padding_idx)

    def finish(self, hidden: Tensor, layout: Layout) -> Tensor:
        """For multiple choice, it has BERT's head."""
        return (
            super().finish(hidden, layout) if self.base.pooler else self.network.classifier(hidden[:, None])
        )


class Electra(Bert):
    """Its embeddings may be narrower than its blocks, and are then projected."""

    @property
    def _projection(self) -> list[Any]:
        return [self.base.embeddings_project] if hasattr(self.base, "embeddings_project") else []

    @property
    def stacks(self) -> Sequence[Stack]:
        return [Stack(self.base, [*self.embedding_block, *self._projection], self.blocks)]

    @property
    def reads_first_token(self) -> bool:
        """Its pretraining gave that token no task, so pet's own heads take the mean of its states."""
        return False

    def read_by_head(self, batch: Batch, layout: Layout) -> Read:
        return Read(layout.starts, layout.first_tokens)

    def embed(self, batch: Batch, layout: Layout) -> Tensor:
        hidden = super().embed(batch, layout)
        return self._projection[0](hidden) if self._projection else hidden

    def finish(self, hidden: Tensor, layout: Layout) -> Tensor:
        """For multiple choice, a summary comes before the classifier."""
        summary = getattr(self.network, "sequence_summary", None)
        return self.network.classifier(summary(hidden[:, None]) if summary else hidden[:, None])


def positions_after_padding(batch: Batch, layout: Layout, padding: int) -> Tensor:
    """Counted from one past the padding token, and skipping any that the text itself spells out."""
    real = (batch.ids != padding).long()
    seen = real.cumsum(0)
    before_row = (seen - real)[layout.starts][layout.rows]
    return (seen - before_row) * real + padding
