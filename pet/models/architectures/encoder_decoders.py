"""T5, and BART with its relatives. They run padded, so only a pipeline needs them described."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from pet.models.architectures.base import Architecture, Stack


class Bart(Architecture):
    @property
    def stacks(self) -> Sequence[Stack]:
        return [Stack(stack, _embeddings(stack), stack.layers) for stack in (self.encoder, self.decoder)]


class T5(Architecture):
    """The first layer of a stack works out the bias for relative positions, and hands it on to the others."""

    @property
    def stacks(self) -> Sequence[Stack]:
        return [
            Stack(part, _embeddings(part), part.block, [_attention(part.block[0]).relative_attention_bias])
            for part in (self.encoder, self.decoder)
        ]

    def let_any_layer_be_first(self) -> None:
        for stack in self.stacks:
            [table] = stack.common
            for attention in map(_attention, stack.layers[1:]):
                # This avoids registering a submodule, which would give the table more names.
                vars(attention).update(has_relative_attention_bias=True, relative_attention_bias=table)

    def as_layer_output(self, hidden: Tensor) -> Any:
        return hidden, None, None


def _embeddings(stack: nn.Module) -> list[nn.Module]:
    return [module for name, module in stack.named_children() if "embed" in name]


def _attention(layer: Any) -> Any:
    return layer.layer[0].SelfAttention
