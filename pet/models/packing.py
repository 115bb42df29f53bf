"""An encoder's or a decoder's forward pass over rows laid end to end."""

from functools import partial
from typing import Any

from torch import Tensor
from torch.utils.checkpoint import checkpoint

from pet.data.batches import Batch
from pet.models.architectures.base import Packable, Read, narrow
from pet.models.attention import attend
from pet.models.compiling import compiled
from pet.models.layout import Layout

# The attribute of a block through which it is run, if it has one. Sharding hooks that, as it would `forward`.
BLOCK_ENTRY = "packed_forward"


class PackedPass:
    def __init__(self, stack: Packable) -> None:
        self.stack = stack
        self.recomputes = False  # Each block's activations in the backward pass, instead of keeping them.
        self._project, self._complete = stack.project, stack.complete

    def compile(self) -> None:
        """All but the attention, which alone sees the rows' lengths. The blocks share their code."""
        self._project, self._complete = compiled(self._project), compiled(self._complete)

    def __call__(self, batch: Batch, layout: Layout, read: Read | None) -> Tensor:
        """The last states, at the tokens that are read or else at all."""
        *lower, last = (getattr(layer, BLOCK_ENTRY, partial(self._run, layer)) for layer in self.stack.blocks)
        hidden = self.stack.embed(batch, layout)
        for block in lower:
            hidden = block(hidden, layout, None)
        return self.stack.last_states(last(hidden, layout, read))

    def enter_blocks_by_method(self) -> None:
        for layer in self.stack.blocks:
            setattr(layer, BLOCK_ENTRY, partial(self._run, layer))

    def _run(self, layer: Any, hidden: Tensor, layout: Layout, read: Read | None) -> Tensor:
        if self.recomputes and layer.training:
            return checkpoint(self._block, layer, hidden, layout, read, use_reentrant=False)
        return self._block(layer, hidden, layout, read)

    def _block(self, layer: Any, hidden: Tensor, layout: Layout, read: Read | None) -> Tensor:
        stack, (wanted, outputs) = self.stack, read or (None, layout)
        dropout, window = stack.attention_dropout(layer) if layer.training else 0.0, stack.window(layer)
        if stack.is_causal:
            # `attend` takes a row's queries for its first positions, and a decoder is read at later ones.
            query, key, value = self._project(layer, hidden, layout.positions, None)
            context = narrow(attend(query, key, value, layout, layout, dropout, window, causal=True), wanted)
        else:
            query, key, value = self._project(layer, hidden, layout.positions, wanted)
            context = attend(query, key, value, outputs, layout, dropout, window)
        return self._complete(layer, context, narrow(hidden, wanted))
