"""What was measured of a model's blocks. Times and transfers are those of a step of average size."""

from collections.abc import Container, Mapping
from dataclasses import dataclass
from typing import Any, Self


@dataclass(frozen=True)
class BlockProfile:
    name: str
    forward_ms: float  # This and the next cover all of a pipeline's micro-batches.
    backward_ms: float
    alone_ms: float  # This is both, in the larger passes of a single process.
    activation_bytes: int  # These are kept for the backward pass of the largest micro-batch.
    sent_bytes: int  # These cross a cut after this block.
    returned_bytes: int  # Their gradient returns, if anything before the cut trains.


@dataclass(frozen=True)
class Weights:
    """These weights have the same users. A stage holds tied weights once, however many blocks use them."""

    blocks: list[int]
    parameters: int
    trained: int
    bytes: int
    prepacked_bytes: int
    burn_in_bytes: int  # A method holds these for them before it trains.


@dataclass(frozen=True)
class Profile:
    blocks: list[BlockProfile]
    weights: list[Weights]
    loads: list[list[float]]  # These are each micro-batch's share of some real steps.

    @classmethod
    def from_plain(cls, values: Mapping[str, Any]) -> Self:
        blocks = [BlockProfile(**block) for block in values["blocks"]]
        return cls(blocks, [Weights(**weights) for weights in values["weights"]], values["loads"])

    @property
    def micro_batches(self) -> int:
        return max(map(len, self.loads))

    def weights_of(self, blocks: Container[int]) -> list[Weights]:
        return [each for each in self.weights if any(block in blocks for block in each.blocks)]
