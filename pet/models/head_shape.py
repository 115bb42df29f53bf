"""What a task asks of the model's head. Imports no torch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal


@dataclass(frozen=True)
class Writing:
    """How a model writes text, in which case it has its own output layer for a head."""

    form: Literal["causal", "seq2seq"]
    bottleneck: bool = False  # Whether the decoder sees only the encoder's first state.
    noise: float = 0.0  # The share of the encoder's tokens that training hides.


@dataclass(frozen=True)
class GenerationSettings:
    """For the text that a model writes."""

    beams: int
    length_penalty: float
    max_new_tokens: int | None  # None is the longest that a row may be.


@dataclass(frozen=True)
class HeadShape:
    settings: Mapping[str, Any]  # Of the transformers config.
    choices: int = 0  # If a row has a sequence for each choice, the most that it may have.
    spans: int = 0  # How many the head reads.
    pairs: bool = False  # Whether a sequence has two texts.
    writing: Writing | None = None

    @property
    def outputs(self) -> int:
        """For each sequence."""
        return len(self.settings["id2label"])


def are_own(shapes: Sequence[HeadShape]) -> bool:
    """Whether the heads are pet's own, because transformers has no class with them."""
    return not shapes[0].writing and (len(shapes) > 1 or shapes[0].spans > 0)
