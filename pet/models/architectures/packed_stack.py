"""An encoder or a decoder, in the parts that `pet.models.packing` runs over packed rows."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from pet.data.batches import Batch
from pet.data.layout import Layout
from pet.models.attention import Attention
from pet.models.linear import compute_dtype

Projections = tuple[Tensor, Tensor, Tensor]


class PackedStack(ABC):
    """The parts call the model's own layers, so whatever a method has wrapped or hooked there takes part."""

    @property
    @abstractmethod
    def blocks(self) -> Sequence[Any]: ...

    @abstractmethod
    def embed(self, batch: Batch, layout: Layout) -> Tensor:
        """Return the first block's input as [tokens, hidden]."""

    def position_terms(self, hidden: Tensor, layout: Layout) -> Any:
        """Compute, once for all blocks, what they need to know of the tokens' positions."""
        return None

    @abstractmethod
    def project(self, layer: Any, hidden: Tensor, terms: Any, asking: Tensor | None) -> Projections:
        """Run a block up to its attention, and return query, key and value as [tokens, heads, head size].

        With `asking`, there are queries for those tokens alone. Keys and values may have fewer heads.
        """

    @abstractmethod
    def attention(self, layer: Any, terms: Any) -> Attention:
        """Describe how the block attends in training. `terms` are those of `position_terms`."""

    @abstractmethod
    def complete(self, layer: Any, context: Tensor, hidden: Tensor) -> Tensor:
        """Run a block from its attention on. `hidden` is its input, at the tokens that had queries."""

    def last_states(self, hidden: Tensor) -> Tensor:
        """Turn the last block's output into the backbone's."""
        return hidden


class ReadsSource(PackedStack, ABC):
    """This is an encoder-decoder's decoder, whose blocks attend a second time before they complete."""

    @abstractmethod
    def ask_source(
        self, layer: Any, context: Tensor, hidden: Tensor, source: Tensor
    ) -> tuple[Tensor, Projections]:
        """Run a block from its attention to its cross-attention. Return the states there, and its inputs."""


def for_matmuls(hidden: Tensor) -> Tensor:
    """Convert the states once to the dtype that autocast would convert them to for each layer.

    A CPU has no kernel launches to save, and may keep its states in fp32 for pet's kernels.
    """
    return hidden if hidden.is_cpu else hidden.to(compute_dtype(hidden))


def select_tokens(flat: Tensor, tokens: Tensor | None) -> Tensor:
    return flat if tokens is None else flat.index_select(0, tokens)


def project_heads(layers: Sequence[Any], hidden: Tensor, asking: Tensor | None, size: int) -> Projections:
    """Apply separate query, key and value layers, and split their outputs into heads of this size."""
    hidden = for_matmuls(hidden)
    inputs = select_tokens(hidden, asking), hidden, hidden
    query, key, value = (layer(x).unflatten(-1, (-1, size)) for layer, x in zip(layers, inputs, strict=True))
    return query, key, value
