"""Diff pruning: a gated dense difference trains under an L0 penalty; then its largest entries train on.

The gates follow a hard concrete distribution (Louizos et al. 2018), whose chance of being open is smooth.
Guo et al. 2021, "Parameter-Efficient Transfer Learning with Diff Pruning".
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from pet.methods.method import Phase, Size, count
from pet.methods.sparse import Sparse, prelude_steps

if TYPE_CHECKING:
    from torch import Tensor

    from pet.models.model import Model

# As in the paper, a gate is a sigmoid stretched to this interval and clipped to [0, 1], and starts open.
_LOW, _HIGH = -1.5, 1.5
_INITIAL_LOGIT = 5.0


def gate(logits: Tensor) -> Tensor:
    """Return a sample of the gates if `logits` has logistic noise added, and otherwise their median."""
    return (logits.sigmoid() * (_HIGH - _LOW) + _LOW).clamp(0, 1)


def logistic_noise(like: Tensor) -> Tensor:
    import torch

    return torch.rand_like(like).logit(eps=1e-6)


def expected_l0(logits: Tensor) -> Tensor:
    """Return the expected number of open gates."""
    return (logits - math.log(-_LOW / _HIGH)).sigmoid().sum()


@dataclass
class DiffPruning(Sparse):
    dense_steps: PositiveInt | None
    dense_lr_share: PositiveFloat
    gate_lr: PositiveFloat
    l0_penalty: NonNegativeFloat

    merges = True

    def prelude(self, model: Model, steps_per_epoch: int) -> Iterator[Phase]:
        import torch
        from torch.nn import Parameter

        from pet.models.substitution import substituted

        eligible = self.eligible(model)
        self._dense = {name: Parameter(torch.zeros_like(weight)) for name, weight in eligible.items()}
        self._logits = {name: Parameter(torch.full_like(w, _INITIAL_LOGIT)) for name, w in eligible.items()}
        self._noise: dict[str, Tensor] = {}
        gates = {f"{name}.gate": logits for name, logits in self._logits.items()}

        def moved(name: str, weight: Tensor) -> Tensor:
            return weight.addcmul(self._dense[name], gate(self._logits[name] + self._noise[name]))

        with substituted(model.network, eligible, moved):
            yield Phase(
                "dense phase",
                self._dense | gates,
                prelude_steps(self.dense_steps, steps_per_epoch),
                selectable=False,
                lr_share=self.dense_lr_share,
                own_lrs=dict.fromkeys(gates, self.gate_lr),
            )
        self._noise.clear()

    def before_step(self, model: Model, phase: Phase, step: int) -> None:
        if not phase.selectable:
            for name, logits in self._logits.items():
                self._noise[name] = logistic_noise(logits)

    def penalty(self, model: Model, phase: Phase) -> Tensor | None:
        import torch

        if phase.selectable:
            return None
        return self.l0_penalty * torch.stack([expected_l0(logits) for logits in self._logits.values()]).sum()

    def score(self, name: str, weight: Tensor) -> Tensor:
        return self._dense[name].detach().mul_(gate(self._logits.pop(name).detach())).abs()

    def starting_difference(self, name: str) -> Tensor:
        return self._dense.pop(name).detach()

    def size(self, model: Model) -> Size:
        return super().size(model)._replace(trained=self._dense_size)

    def attach(self, model: Model) -> None:
        self._dense_size = 2 * count(self.eligible(model))
