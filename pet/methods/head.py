"""Only the head trains, on the frozen backbone's features.

This is the baseline that the other methods must beat (Peters et al. 2019, "To Tune or Not to Tune?").
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from pet.methods.method import Method, Parameters

if TYPE_CHECKING:
    from pet.models.model import Model


@dataclass
class Head(Method):
    head_follows_lr = True  # Nothing else trains, so `optimizer.lr` would otherwise be ignored.

    def parameters(self, model: Model) -> Parameters:
        return {}
