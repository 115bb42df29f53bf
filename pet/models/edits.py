"""Edits of each block's output at a row's first and last few positions, on any path through the model.

In a generative decoder the positions are those of the prompt, so that training and generation edit alike. In
an encoder-decoder they are those of the source.
"""

from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

from pet.data.batches import Batch
from pet.data.layout import Layout
from pet.models.architectures import Architecture

Edit = Callable[[Tensor], Tensor]
"""An edit maps hidden states to what is added to them."""


class PositionEdits:
    def __init__(self, positions: int) -> None:
        self._positions = positions
        self._edits: dict[nn.Module, Edit] = {}

    def add(self, block: nn.Module, edit: Edit) -> None:
        self._edits[block] = edit
        block.register_forward_hook(self._padded)

    def locate(self, batch: Batch) -> None:
        """Find the positions in the batch that is about to go through."""
        layout = batch.layout
        self._layout: Layout | None = layout
        ends = layout.sizes
        if "is_answer" in batch.per_token:
            ends = ends - layout.pad(batch.per_token["is_answer"]).sum(1)
        self._chosen = self._near_an_end(layout.positions, ends[layout.rows])
        self._prefilled: set[nn.Module] | None = None

    def locate_by_mask(self, mask: Tensor) -> None:
        """Find the positions in rows that are padded on the right, by operations that a trace can follow."""
        positions = mask.new_ones(mask.shape).cumsum(1) - 1
        self._chosen = self._near_an_end(positions, mask.sum(1, keepdim=True))
        self._layout = self._prefilled = None

    def _near_an_end(self, positions: Tensor, ends: Tensor) -> Tensor:
        is_near = (positions < self._positions) | (ends - positions <= self._positions)
        return (is_near & (positions < ends))[..., None]

    def expect_generation(self) -> None:
        """Note that the rows will be padded in front, and that only a block's first pass is over them."""
        self._prefilled = set()

    def packed(self, block: nn.Module, hidden: Tensor, tokens: Tensor | None) -> Tensor:
        """Edit a block's output at these tokens, or else at all."""
        chosen = self._chosen if tokens is None else self._chosen[tokens]
        return hidden + chosen * self._edits[block](hidden)

    def _padded(self, block: nn.Module, _: Any, output: Any) -> Any:
        hidden = output if isinstance(output, Tensor) else output[0]
        if self._layout is None:
            chosen = self._chosen
        elif self._prefilled is None:
            chosen = self._layout.pad(self._chosen)
        elif block in self._prefilled:
            return output
        else:
            self._prefilled.add(block)
            beams = len(hidden) // len(self._layout.lengths)
            chosen = self._layout.pad_in_front(self._chosen).repeat_interleave(beams, dim=0)
        hidden = hidden + chosen * self._edits[block](hidden)
        return hidden if isinstance(output, Tensor) else (hidden, *output[1:])


def editable_blocks(architecture: Architecture) -> list[Any]:
    """List the blocks of the encoder, or of the decoder where there is no encoder."""
    inside = {*(architecture.encoder or architecture.decoder).modules()} - {*architecture.embedding_block}
    return [unit for unit in architecture.units if unit in inside]
