"""MPNet: RoBERTa's positions and head, and a bias for each distance that all layers add to their scores."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from pet.data.batches import Batch
from pet.data.layout import Layout
from pet.models.architectures.base import Architecture, Stack
from pet.models.architectures.bert import Roberta
from pet.models.attention import Attention


class MpNet(Roberta):
    roles = Architecture.roles
    can_average = False  # Its bias would weigh the tokens.
    reads_first_token = False  # pet's own heads take the mean of its states, as its sentence embeddings do.

    @property
    def stacks(self) -> Sequence[Stack]:
        bias = self.base.encoder.relative_attention_bias
        return [Stack(self.base, self.embedding_block, self.blocks, [bias])]

    def as_layer_output(self, hidden: Tensor) -> Any:
        return (hidden,)

    def embed(self, batch: Batch, layout: Layout) -> Tensor:
        positions = self.positions(batch, layout)
        return self.base.embeddings(input_ids=batch.ids[None], position_ids=positions[None])[0]

    def position_terms(self, hidden: Tensor, layout: Layout) -> Tensor:
        return self.base.encoder.compute_position_bias(hidden[None, : max(layout.lengths)])[0]

    def attention(self, layer: Any, terms: Any) -> Attention:
        return super().attention(layer, terms)._replace(bias=terms)

    def self_attention(self, layer: Any) -> tuple[Any, Sequence[Any]]:
        own = layer.attention.attn
        return own, (own.q, own.k, own.v, own.o)

    def after_attention(self, layer: Any) -> Any:
        return layer.attention
