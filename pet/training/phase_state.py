"""A phase under way: everything about it that a step can change, and its form in a checkpoint."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from pet.hardware.sharding import own_part, sharded_like
from pet.methods import Phase
from pet.models.placeholders import is_placeholder
from pet.training.regime import Segment
from pet.training.schedule import TrainingSchedule
from pet.training.selection import Selection

Tensors = Mapping[str, Tensor]


@dataclass
class PhaseState:
    number: int  # Phases count from 1.
    phase: Phase
    trained: Mapping[str, nn.Parameter]  # These are the phase's, the head's and added tokens'.
    changed: Mapping[str, nn.Parameter]  # These may have moved, in this phase or an earlier one.
    schedule: TrainingSchedule
    segment: Segment  # The last step and the optimizer belong to this one.
    optimizer: Optimizer
    selection: Selection
    clipping: Sequence[tuple[Sequence[Tensor], float]]  # Each group of parameters has its largest norm.
    step: int = 0  # This step was the last. The place in the schedule and the epoch follow from it.

    def state(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        """Return plain values and tensors, by parameter name, so that any layout of processes reads them."""
        tensors = prefixed("parameters", self.changed) | prefixed("best", self.selection.best_weights())
        numbers: dict[str, Any] = {}
        for name, parameter in self.trained.items():
            for key, value in self.optimizer.state.get(parameter, {}).items():
                if isinstance(value, Tensor):
                    tensors[f"optimizer/{name}/{key}"] = value
                else:
                    numbers[f"{name}/{key}"] = value
        values = {"phase": self.number, "name": self.phase.name, "step": self.step}
        return values | {"selection": self.selection.state(), "optimizer": numbers}, tensors

    @torch.no_grad()
    def load(self, values: Mapping[str, Any], tensors: Tensors) -> None:
        self.number, self.step = values["phase"], values["step"]
        for name, parameter in self.changed.items():
            own_part(parameter).copy_(own_part(sharded_like(tensors[f"parameters/{name}"], parameter)))
        self.selection.load(values["selection"], under("best", tensors))

        whole = self.optimizer.state_dict()
        order = (parameter for group in self.optimizer.param_groups for parameter in group["params"])
        numbers = {id(parameter): number for number, parameter in enumerate(order)}
        for path, value in (values["optimizer"] | under("optimizer", tensors)).items():
            name, _, key = path.rpartition("/")
            if is_placeholder(self.trained[name]):
                continue
            value = sharded_like(value, self.trained[name]) if isinstance(value, Tensor) else value
            whole["state"].setdefault(numbers[id(self.trained[name])], {})[key] = value
        self.optimizer.load_state_dict(whole)


def prefixed(section: str, tensors: Tensors) -> dict[str, Tensor]:
    return {f"{section}/{name}": tensor for name, tensor in tensors.items()}


def under(section: str, tensors: Tensors) -> dict[str, Tensor]:
    start = f"{section}/"
    return {name.removeprefix(start): tensor for name, tensor in tensors.items() if name.startswith(start)}
