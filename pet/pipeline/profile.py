"""What was measured of a model's blocks. Times and transfers are those of a step of average size."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self


@dataclass(frozen=True)
class BlockProfile:
    name: str
    forward_ms: float  # Over all of a pipeline's micro-batches, as is the next.
    backward_ms: float
    alone_ms: float  # Both, in the larger passes of a single process.
    activation_bytes: int  # Kept for the backward pass of the largest micro-batch.
    sent_bytes: int  # Across a cut after this block.
    returned_bytes: int  # The gradient of those, where anything before the cut trains.


@dataclass(frozen=True)
class Weights:
    """All that the same blocks use. A stage holds tied weights once, however many of its blocks do."""

    blocks: list[int]
    parameters: int
    trained: int
    bytes: int
    prepacked_bytes: int
    burn_in_bytes: int  # Of what a method holds for them before it trains.


@dataclass(frozen=True)
class Profile:
    blocks: list[BlockProfile]
    weights: list[Weights]
    loads: list[list[float]]  # For some real steps, each micro-batch's share of the tokens.

    @classmethod
    def from_plain(cls, values: Mapping[str, Any]) -> Self:
        blocks = [BlockProfile(**block) for block in values["blocks"]]
        return cls(blocks, [Weights(**weights) for weights in values["weights"]], values["loads"])

    @property
    def micro_batches(self) -> int:
        return max(map(len, self.loads))

    def weights_of(self, blocks: range) -> list[Weights]:
        return [each for each in self.weights if any(block in blocks for block in each.blocks)]
