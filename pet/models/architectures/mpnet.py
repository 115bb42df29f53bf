"""MPNet: RoBERTa's positions and head, and a bias for each distance that all layers add to their scores."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from pet.data.batches import Batch
from pet.models.architectures.base import Encoder, Read, Stack, for_matmuls, select_tokens
from pet.models.architectures.bert import positions_after_padding
from pet.models.attention import Attention
from pet.models.fast.sublayers import attention_output, feed_forward
from pet.models.layout import Layout


class MpNet(Encoder):
    @property
    def blocks(self) -> Sequence[Any]:
        return self.base.encoder.layer

    @property
    def stacks(self) -> Sequence[Stack]:
        return [
            Stack(self.base, self.embedding_block, self.blocks, [self.base.encoder.relative_attention_bias])
        ]

    @property
    def reads_first_token(self) -> bool:
        """pet's own heads take the mean of its states, as its sentence embeddings do."""
        return False

    def read_by_head(self, batch: Batch, layout: Layout) -> Read:
        return Read(layout.starts, layout.first_tokens)

    def as_layer_output(self, hidden: Tensor) -> Any:
        return (hidden,)

    def embed(self, batch: Batch, layout: Layout) -> Tensor:
        positions = positions_after_padding(batch, layout, self.base.embeddings.padding_idx)
        return self.base.embeddings(input_ids=batch.ids[None], position_ids=positions[None])[0]

    def position_terms(self, hidden: Tensor, layout: Layout) -> Tensor:
        return self.base.encoder.compute_position_bias(hidden[None, : max(layout.lengths)])[0]

    def project(
        self, layer: Any, hidden: Tensor, terms: Any, asking: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor]:
        attention, hidden = layer.attention.attn, for_matmuls(hidden)
        heads = (attention.num_attention_heads, attention.attention_head_size)
        return (
            attention.q(select_tokens(hidden, asking)).unflatten(-1, heads),
            attention.k(hidden).unflatten(-1, heads),
            attention.v(hidden).unflatten(-1, heads),
        )

    def attention(self, layer: Any, terms: Any) -> Attention:
        return Attention(layer.attention.attn.dropout.p, bias=terms)

    def complete(self, layer: Any, context: Tensor, hidden: Tensor) -> Tensor:
        first, inner, last = layer.attention, layer.intermediate, layer.output
        hidden = attention_output(hidden, context, first.attn.o, first.dropout, first.LayerNorm)
        activation = inner.intermediate_act_fn
        return feed_forward(hidden, inner.dense, activation, last.dense, last.dropout, last.LayerNorm)

    def finish(self, hidden: Tensor, layout: Layout) -> Tensor:
        """For multiple choice, it has BERT's head."""
        if self.base.pooler:
            return self.network.classifier(self.network.dropout(self.base.pooler(hidden[:, None])))
        return self.network.classifier(hidden[:, None])
