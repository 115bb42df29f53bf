"""What T5 and BART have in common. They run without padding where they generate."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from torch import nn

from pet.models.architectures.base import Architecture
from pet.models.architectures.packed_stack import PackedStack, ReadsSource


class EncoderDecoder(Architecture, ABC):
    @abstractmethod
    def packed(self, encoder: Any, decoder: Any) -> tuple[PackedStack, ReadsSource]: ...

    @cached_property
    def packed_stacks(self) -> Sequence[PackedStack]:
        return [] if self.output_layer is None else self.packed(self.encoder, self.decoder)

    def why_not_packed(self) -> str | None:
        if self.output_layer is None:
            return "an encoder-decoder has a padding-free path only where it generates"
        if any(getattr(stack, "layerdrop", 0) for stack in (self.encoder, self.decoder)):
            return "this model drops layers at random"
        return None


def embeddings_of(stack: nn.Module) -> list[nn.Module]:
    return [module for name, module in stack.named_children() if "embed" in name]
