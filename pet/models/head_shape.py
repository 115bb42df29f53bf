"""What a task asks of the model's head. Imports no torch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class HeadShape:
    settings: Mapping[str, Any]  # Of the transformers config.
    choices: int = 0  # If a row has a sequence for each choice, the most that it may have.
    spans: int = 0  # How many the head reads.
    pairs: bool = False  # Whether a sequence has two texts.

    @property
    def outputs(self) -> int:
        """For each sequence."""
        return len(self.settings["id2label"])


def are_own(shapes: Sequence[HeadShape]) -> bool:
    """Whether the heads are pet's own, because transformers has no class with them."""
    return len(shapes) > 1 or shapes[0].spans > 0
