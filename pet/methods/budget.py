"""Sizing a method to a budget, and saying how well that went."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from pet.config.budget import Budget
from pet.methods.method import Method, count
from pet.runs.result import BudgetRecord

if TYPE_CHECKING:
    from pet.models.model import Model


@dataclass(frozen=True)
class Fit:
    """A fit says which budget was asked for, and how far the method could follow it."""

    asked: str
    limit: int
    has_knob: bool
    at_ceiling: bool

    def record(self, trainable: int) -> BudgetRecord:
        """Return the entry in `result.json` for a method that came to this size."""
        if not self.has_knob:
            fit = "no_knob"
        elif trainable > self.limit:
            fit = "over"
        else:
            fit = "at_ceiling" if self.at_ceiling and trainable < self.limit else "fits"
        return BudgetRecord(asked=self.asked, limit=self.limit, share_used=trainable / self.limit, fit=fit)


def fit_to_budget(method: Method, budget: Budget, meta_model: Callable[[], Model]) -> tuple[Method, Fit]:
    """Resize the method to what is left of the budget after the embeddings of any added tokens."""
    model, at_ceiling = meta_model(), False
    limit = budget.limit(model.backbone_size)
    if method.knob:
        method, at_ceiling = method.sized_to(max(1, limit - count(model.added_parameters())), meta_model)
    return method, Fit(str(budget), limit, bool(method.knob), at_ceiling)
