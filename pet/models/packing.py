"""An encoder's or a decoder's forward pass over rows laid end to end."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from pet.data.batches import Batch
from pet.data.layout import Layout, Read, SharedStart
from pet.models.architectures import Decoder
from pet.models.architectures.packed_stack import PackedStack, ReadsSource, select_tokens
from pet.models.attention import attend
from pet.models.compiling import compiled
from pet.models.edits import PositionEdits
from pet.models.fast.matmuls import is_hooked

# The attribute of a block through which it is run, if it has one. Sharding hooks that, as it would `forward`.
BLOCK_ENTRY = "packed_forward"
_LEAST_SAVED = 0.03  # To share a start that is less of the tokens would save no more than it costs.

Keep = Callable[[Any, Tensor, Tensor], None]
"""This takes a causal block with its keys and values, from which generation goes on."""


class EncodedSource(NamedTuple):
    """These are an encoder's last states, to which each block of its decoder attends."""

    states: Tensor
    layout: Layout


class PackedPass:
    def __init__(self, stack: PackedStack, edits: PositionEdits | None) -> None:
        self.stack, self._edits = stack, edits
        self.recomputes = False  # If so, the backward pass computes each block's activations again.
        self.hand_on: Callable[[Tensor], Tensor] = lambda states: states  # The last states go through this.
        self._project, self._complete = stack.project, stack.complete
        self._ask_source = stack.ask_source if isinstance(stack, ReadsSource) else None

    def compile(self) -> None:
        """Compile all but the attention, which alone sees the rows' lengths. The blocks share their code."""
        self._project, self._complete = compiled(self._project), compiled(self._complete)
        self._ask_source = self._ask_source and compiled(self._ask_source)

    def __call__(
        self,
        batch: Batch,
        read: Read | None = None,
        source: EncodedSource | None = None,
        keep: Keep | None = None,
    ) -> Tensor:
        """Return the last states, at the tokens that are read or else at all."""
        run, layout = partial(self._block, keep=keep) if keep else self._run, batch.layout
        *lower, last = (getattr(layer, BLOCK_ENTRY, partial(run, layer)) for layer in self.stack.blocks)
        hidden = self.stack.embed(batch, layout)
        # To read the tokens makes the host wait for a GPU, which only generation does anyway.
        if (keep or hidden.is_cpu) and (shared := self._shared_start(batch)):
            read = read or Read(torch.arange(len(hidden), device=hidden.device), layout)
            layout = SharedStart(layout, shared)
            hidden = hidden.index_select(0, layout.kept)
        terms = self.stack.position_terms(hidden, layout)
        for block in lower:
            hidden = block(hidden, layout, None, terms, source)
        return self.hand_on(self.stack.last_states(last(hidden, layout, read, terms, source)))

    def _shared_start(self, batch: Batch) -> int:
        """Count the first tokens of a decoder's rows that are worth computing once for all of them."""
        if not isinstance(stack := self.stack, Decoder) or self._edits or self.is_exposed:
            return 0
        starts = batch.layout.pad(batch.ids)[:, : min(batch.lengths) - 1]
        shared = int((starts == starts[0]).all(0).cumprod(0).sum())
        if shared * (len(starts) - 1) < _LEAST_SAVED * len(batch.ids):
            return 0
        # Each row is to have dropout of its own, and a hook within a block may be counting tokens.
        rates = (module.p for module in stack.base.modules() if isinstance(module, nn.Dropout))
        drops = stack.base.training and (stack.attention(stack.blocks[0], Tensor()).dropout or any(rates))
        is_watched = any(is_hooked(module) for block in stack.blocks for module in block.modules())
        return 0 if drops or is_watched else shared

    def pads(self, device: torch.device, dtype: torch.dtype, head_size: int) -> bool:
        """Say whether attention has to pad the rows after all, for lack of a kernel that needs no padding."""
        if device.type == "cpu":
            return False
        # Any tensor will do for the terms, of which only the presence counts here.
        kinds = (self.stack.attention(layer, Tensor()) for layer in self.stack.blocks)
        return not all(kind.has_flash(device, dtype, head_size) for kind in kinds)

    def enter_blocks_by_method(self) -> None:
        for layer in self.stack.blocks:
            setattr(layer, BLOCK_ENTRY, partial(self._run, layer))

    @property
    def is_exposed(self) -> bool:
        """Say whether a strategy has taken over the way into the blocks."""
        return hasattr(self.stack.blocks[0], BLOCK_ENTRY)

    def _run(self, layer: Any, *inputs: Any) -> Tensor:
        if self.recomputes and layer.training:
            return checkpoint(self._block, layer, *inputs, use_reentrant=False)
        return self._block(layer, *inputs)

    def _block(
        self,
        layer: Any,
        hidden: Tensor,
        layout: Layout,
        read: Read | None,
        terms: Any,
        source: EncodedSource | None,
        keep: Keep | None = None,
    ) -> Tensor:
        wanted, outputs = read or (None, layout)
        how = self.stack.attention(layer, terms)
        how = how if layer.training else how._replace(dropout=0.0)
        if how.causal or how.window is not None:
            # What a query sees then depends on its place, which the kernels know only if every token asks.
            query, key, value = self._project(layer, hidden, terms, None)
            asking = wanted
            if isinstance(layout, SharedStart):  # Attention alone sees the whole rows.
                query, key, value = (heads.index_select(0, layout.places) for heads in (query, key, value))
                asking, wanted = (layout.kept, None) if wanted is None else (wanted, layout.places[wanted])
                layout = layout.whole
            if keep:
                keep(layer, key, value)
            context = select_tokens(attend(query, key, value, layout, layout, how), asking)
        else:
            query, key, value = self._project(layer, hidden, terms, wanted)
            context = attend(query, key, value, outputs, layout, how)
        hidden = select_tokens(hidden, wanted)
        if source and self._ask_source:
            hidden, heads = self._ask_source(layer, context, hidden, source.states)
            context = attend(*heads, outputs, source.layout, how._replace(causal=False, bias=None))
        hidden = self._complete(layer, context, hidden)
        return self._edits.packed(layer, hidden, wanted) if self._edits else hidden
