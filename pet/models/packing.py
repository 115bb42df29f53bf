"""An encoder's forward pass over rows laid end to end."""

from functools import partial
from typing import Any

from torch import Tensor
from torch.utils.checkpoint import checkpoint

from pet.data.batches import Batch
from pet.models.architectures.base import Encoder, narrow
from pet.models.attention import attend
from pet.models.compiling import compiled
from pet.models.layout import Layout


class PackedPass:
    def __init__(self, encoder: Encoder) -> None:
        self._encoder = encoder
        self.recomputes = False  # Each block's activations in the backward pass, instead of keeping them.
        self._project, self._complete = encoder.project, encoder.complete

    def compile(self) -> None:
        """All but the attention, which alone sees the rows' lengths. The blocks share their code."""
        self._project, self._complete = compiled(self._project), compiled(self._complete)

    def __call__(self, batch: Batch) -> Tensor:
        encoder, layout = self._encoder, Layout(batch.lengths, batch.ids.device)
        read = layout.first_tokens if encoder.reads_first_token else layout
        recomputes = self.recomputes and encoder.network.training
        block = partial(checkpoint, self._block, use_reentrant=False) if recomputes else self._block
        *lower, last = encoder.blocks
        hidden = encoder.embed(batch, layout)
        for layer in lower:
            hidden = block(layer, hidden, layout, layout)
        return encoder.finish(block(last, hidden, layout, read), read)

    def _block(self, layer: Any, hidden: Tensor, layout: Layout, outputs: Layout) -> Tensor:
        """From all tokens to those of `outputs`, which is either `layout` or `layout.first_tokens`."""
        asking = None if outputs is layout else layout.starts
        dropout = self._encoder.attention_dropout(layer) if layer.training else 0.0
        query, key, value = self._project(layer, hidden, layout.positions, asking)
        context = attend(query, key, value, outputs, layout, dropout, self._encoder.window(layer))
        return self._complete(layer, context, narrow(hidden, asking))
