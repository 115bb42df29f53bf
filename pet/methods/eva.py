"""EVA: LoRA's A starts as the leading right singular vectors of the layer's inputs, found in a burn-in.

Every layer keeps the rank r, as with the paper's rho of 1, so that the size is known before the run.
Paischer et al. 2024, "Parameter Efficient Fine-tuning via Explained Variance Adaptation". The layers are
peft's.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import TYPE_CHECKING

from pydantic import PositiveInt

from pet.methods.lora import LoRA, factors
from pet.methods.method import Phase, Tensors

if TYPE_CHECKING:
    from pet.methods.directions import Directions
    from pet.models.model import Model


@dataclass
class EVA(LoRA):
    burn_in: PositiveInt

    computes_start = merges = keeps_weights_frozen = True

    def attach(self, model: Model) -> None:
        self._require_rank(model, self.r)
        super().attach(model)
        self._has_started = False
        self._saved: Tensors = {}
        self._directions: dict[str, Directions] = {}

    def phases(self, model: Model, steps: int, steps_per_epoch: int) -> Iterator[Phase]:
        from pet.methods.directions import Directions

        if not self._has_started:  # It has under `init_from`.
            with ExitStack() as hooks:
                for name in self._layers:
                    # A few more directions than are needed make the leading ones settle sooner.
                    own = Directions(2 * self.r + 8, model.sides(name)[0], model.network.device)
                    if self._saved:
                        own.load_state_dict({key: self._saved[f"{name}.{key}"] for key in own.state_dict()})
                    hooks.enter_context(model.network.get_submodule(name).register_forward_hook(own.watch))
                    self._directions[name] = own
                bases = {f"{name}.basis": own.basis for name, own in self._directions.items()}
                yield Phase("burn-in", bases, self.burn_in, updates=False, selectable=False)
            for name, own in self._directions.items():
                factors(model, name)[0].detach().copy_(own.basis[: self.r].detach())
        yield Phase("training", self.parameters(model), steps)

    def after_step(self, model: Model, phase: Phase, step: int) -> None:
        if not phase.updates:
            for own in self._directions.values():
                own.update()

    def state(self, model: Model) -> Tensors:
        parts = self._directions.items()
        return {f"{name}.{key}": tensor for name, own in parts for key, tensor in own.state_dict().items()}

    def load_state(self, model: Model, state: Tensors) -> None:
        self._saved = state

    def load_delta(self, model: Model, delta: Tensors) -> None:
        super().load_delta(model, delta)
        self._has_started = True
