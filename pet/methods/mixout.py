"""Mixout: every weight trains, but in each step it takes its pretrained value with probability p.

The mix is rescaled so that its expectation is the plain weight, which evaluation uses.
Lee et al. 2020, "Mixout: Effective Regularization to Finetune Large-scale Pretrained Language Models".
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from pet.config.values import Probability
from pet.methods.full import Full
from pet.methods.method import Phase

if TYPE_CHECKING:
    from torch import Tensor

    from pet.models.model import Model


@dataclass
class Mixout(Full):
    p: Probability

    def phases(self, model: Model, steps: int, steps_per_epoch: int) -> Iterator[Phase]:
        from pet.models.substitution import substituted

        weights = self.parameters(model)
        pretrained = {name: weight.detach().clone() for name, weight in weights.items()}

        def mixed(name: str, weight: Tensor) -> Tensor:
            if not model.training:
                return weight
            # This is (mixed - p w0) / (1 - p), arranged so that a weight that has not moved stays exact.
            return pretrained[name].add((weight - pretrained[name]) * self._own[name], alpha=1 / (1 - self.p))

        with substituted(model.network, weights, mixed):
            yield Phase("training", weights, steps)

    def extra_parameters(self, model: Model) -> int:
        return 2 * model.backbone_size  # It holds the pretrained weights and the mixed weights of a step.

    def before_step(self, model: Model, phase: Phase, step: int) -> None:
        import torch

        self._own = {name: torch.rand_like(weight) >= self.p for name, weight in phase.parameters.items()}
