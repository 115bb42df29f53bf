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

# The attribute of a block through which it is run, if it has one. Sharding hooks that, as it would `forward`.
BLOCK_ENTRY = "packed_forward"


class PackedPass:
    def __init__(self, encoder: Encoder) -> None:
        self._encoder = encoder
        self.recomputes = False  # Each block's activations in the backward pass, instead of keeping them.
        self._project, self._complete = encoder.project, encoder.complete

    def compile(self) -> None:
        """All but the attention, which alone sees the rows' lengths. The blocks share their code."""
        self._project, self._complete = compiled(self._project), compiled(self._complete)

    def __call__(self, batch: Batch, whole: bool) -> tuple[Tensor, Layout]:
        """The last states and their layout: at every token if `whole`, or else where the head reads."""
        encoder, layout = self._encoder, Layout(batch.lengths, batch.ids.device)
        read = layout.first_tokens if encoder.reads_first_token and not whole else layout
        *lower, last = (getattr(layer, BLOCK_ENTRY, partial(self._run, layer)) for layer in encoder.blocks)
        hidden = encoder.embed(batch, layout)
        for block in lower:
            hidden = block(hidden, layout, layout)
        return encoder.last_states(last(hidden, layout, read)), read

    def enter_blocks_by_method(self) -> None:
        for layer in self._encoder.blocks:
            setattr(layer, BLOCK_ENTRY, partial(self._run, layer))

    def _run(self, layer: Any, hidden: Tensor, layout: Layout, outputs: Layout) -> Tensor:
        if self.recomputes and layer.training:
            return checkpoint(self._block, layer, hidden, layout, outputs, use_reentrant=False)
        return self._block(layer, hidden, layout, outputs)

    def _block(self, layer: Any, hidden: Tensor, layout: Layout, outputs: Layout) -> Tensor:
        """From all tokens to those of `outputs`, which is either `layout` or `layout.first_tokens`."""
        asking = None if outputs is layout else layout.starts
        dropout = self._encoder.attention_dropout(layer) if layer.training else 0.0
        query, key, value = self._project(layer, hidden, layout.positions, asking)
        context = attend(query, key, value, outputs, layout, dropout, self._encoder.window(layer))
        return self._complete(layer, context, narrow(hidden, asking))
