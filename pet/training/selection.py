"""Choosing the checkpoint on validation, and noticing when to stop."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from pet.hardware.sharding import from_own_part, own_part, sharded_like
from pet.metrics import Scales, merit
from pet.training.schedule import TrainingSchedule


class Selection:
    def __init__(
        self, parameters: Mapping[str, nn.Parameter], metric: str, scales: Scales, schedule: TrainingSchedule
    ) -> None:
        self._parameters = parameters
        self.metric = "loss" if schedule.select == "loss" else metric
        self._scales, self._schedule = scales, schedule
        self._best: tuple[float, float] | None = None
        self._since_best = 0
        self._weights: dict[str, Tensor] = {}  # This process's part of each.
        self.validated = -1 if schedule.validates_start else 0  # This step was validated last.
        self.step = 0  # `restore` leaves this step's weights in the model.

    def consider(self, step: int, metrics: Mapping[str, float], may_be_chosen: bool) -> bool:
        """Take note of a validation, and say whether it is the best so far."""
        self.validated = step
        if not may_be_chosen:
            return False
        score = merit(metrics, self.metric, self._scales)
        is_best = self._best is None or score > self._best
        self._since_best = 0 if is_best else self._since_best + 1
        if is_best:
            self._best = score
        if self._schedule.select == "last":
            self.step = step
        elif is_best:
            self.step = step
            for name, parameter in self._parameters.items():
                self._weights[name] = own_part(parameter).to("cpu", copy=True)
        return is_best

    def should_stop(self, step: int) -> bool:
        patience = self._schedule.patience
        is_stale = patience is not None and self._since_best >= patience
        return is_stale and step == self.validated and step >= self._schedule.min_steps

    @torch.no_grad()
    def restore(self) -> None:
        for name, weights in self._weights.items():
            own_part(self._parameters[name]).copy_(weights)

    def state(self) -> dict[str, Any]:
        return {
            "best": self._best,
            "since_best": self._since_best,
            "validated": self.validated,
            "step": self.step,
        }

    def best_weights(self) -> dict[str, Tensor]:
        return {name: from_own_part(part, self._parameters[name]) for name, part in self._weights.items()}

    def load(self, state: Mapping[str, Any], best_weights: Mapping[str, Tensor]) -> None:
        self._best = state["best"] and (state["best"][0], state["best"][1])
        self._since_best, self.validated, self.step = state["since_best"], state["validated"], state["step"]
        for name, whole in best_weights.items():
            self._weights[name] = own_part(sharded_like(whole, self._parameters[name])).cpu()
