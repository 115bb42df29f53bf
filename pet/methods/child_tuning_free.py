"""Task-free Child-Tuning: each step keeps a fresh random share of the gradient, so every weight changes.

What is kept is scaled up, which leaves the expected gradient as it was.
Xu et al. 2021, "Raise a Child in Large Language Model".
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from pet.methods.full import Full
from pet.methods.method import Phase

if TYPE_CHECKING:
    from torch import Tensor

    from pet.models.model import Model


@dataclass
class ChildTuningFree(Full):
    keep: Annotated[float, Field(gt=0, le=1)]

    def phases(self, model: Model, steps: int, steps_per_epoch: int) -> Iterator[Phase]:
        weights = self.parameters(model)
        with ExitStack() as hooks:
            for name, weight in weights.items():
                hooks.enter_context(weight.requires_grad_().register_hook(partial(self._masked, name)))
            yield Phase("training", weights, steps)

    def before_step(self, model: Model, phase: Phase, step: int) -> None:
        import torch

        self._kept = {name: torch.rand_like(weight) < self.keep for name, weight in phase.parameters.items()}

    def _masked(self, name: str, gradient: Tensor) -> Tensor:
        return (gradient * self._kept[name]).div_(self.keep)
