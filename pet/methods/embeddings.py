"""Only the embedding block trains: words, positions, token types, and the norm that follows them.

Whatever it learns must pass through the frozen layers.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from pet.methods.method import Method, Parameters

if TYPE_CHECKING:
    from pet.models.model import Model


@dataclass
class Embeddings(Method):
    def parameters(self, model: Model) -> Parameters:
        return model.parameters_of(model.architecture.embedding_block)
