"""A sparse method: which weights are eligible, how many move, and the phases that choose them."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal, Self

from pydantic import Field, PositiveInt

from pet.methods.method import Method, Parameters, Phase, Size, Tensors, count

if TYPE_CHECKING:
    from torch import Tensor

    from pet.methods.sparse.difference import SparseDelta
    from pet.models.model import Model

_MOST_PRELUDE_STEPS = 600


@dataclass
class Sparse(Method):
    density: Annotated[float, Field(gt=0, le=1)]
    quota: Literal["tensor", "global"]
    embeddings: bool

    knob = "density"
    runs_in_stages = True
    # If true, `prelude` trains the eligible weights or reads their gradients, so they must be in fp32.
    has_prelude: ClassVar[bool] = False

    def __post_init__(self) -> None:
        self._differences: dict[str, SparseDelta] = {}

    def prelude(self, model: Model, steps_per_epoch: int) -> Iterator[Phase]:
        """Yield the phases that must run before the weights can be scored."""
        return iter(())

    @abstractmethod
    def score(self, name: str, weight: Tensor) -> Tensor:
        """Score each entry of an eligible tensor. The highest are chosen. This is called once per tensor."""

    def starting_difference(self, name: str) -> Tensor | None:
        """Return how far any prelude has moved a tensor. This is called once per tensor, after `score`."""
        return None

    def eligible(self, model: Model) -> Parameters:
        words = set() if self.embeddings else {*model.architecture.word_weights}
        return {name: p for name, p in model.backbone_parameters().items() if p not in words}

    def reach(self, model: Model) -> Parameters:
        return self.eligible(model)

    def phases(self, model: Model, steps: int, steps_per_epoch: int) -> Iterator[Phase]:
        from pet.models.storage import upcasting

        # Under `init_from` or after a resume, the weights may have been chosen already.
        if not self._differences:
            with upcasting(self.eligible(model).values() if self.has_prelude else []):
                yield from self.prelude(model, steps_per_epoch)
            self._choose(model)
        yield Phase("training", self.parameters(model), steps)

    def extra_parameters(self, model: Model) -> int:
        upcasts = self.has_prelude and model.storage.dtype.itemsize == 2  # A prelude holds weights in fp32.
        return count(self.eligible(model)) // 2 if upcasts else 0

    def _choose(self, model: Model) -> None:
        from pet.methods.sparse.choice import Top, from_holder, highest, highest_overall
        from pet.models.placeholders import is_placeholder

        eligible, k = self.eligible(model), self._k(model)

        def top(name: str, count: int) -> Top:
            weight = eligible[name].detach()
            own = None if is_placeholder(weight) else highest(self.score(name, weight.float()), count)
            return from_holder(own)

        if self.quota == "global":
            chosen = highest_overall(((name, top(name, k)) for name in eligible), k)
        else:
            chosen = {name: top(name, n).indices.sort().values for name, n in self._quotas(model).items()}
        starts = {name: self.starting_difference(name) for name in eligible}
        self._install(model, chosen)
        for name, difference in self._differences.items():
            if (start := starts[name]) is not None:
                difference.values.detach().copy_(start.flatten()[difference.indices])

    def _quotas(self, model: Model) -> dict[str, int]:
        from pet.methods.sparse.choice import quotas

        return quotas({name: p.numel() for name, p in self.eligible(model).items()}, self._k(model))

    def skip_to_last_phase(self, model: Model) -> None:
        import torch

        sizes = {name: weight.numel() for name, weight in self.eligible(model).items()}
        spaced = {name: torch.arange(k) * sizes[name] // max(k, 1) for name, k in self._quotas(model).items()}
        self._install(model, spaced)

    def _install(self, model: Model, chosen: Tensors) -> None:
        from pet.methods.sparse.difference import SparseDelta
        from pet.models.substitution import places_of

        # These follow the model's order and not a file's, because the order of a sum decides its last digits.
        names = [name for name in self.eligible(model) if len(chosen.get(name, ()))]
        places = places_of(model.network, names)
        self._differences = {name: SparseDelta(places[name], chosen[name]) for name in names}

    def parameters(self, model: Model) -> Parameters:
        """Return the differences, named as the tensors that they move. There are none before the choice."""
        return {name: difference.values for name, difference in self._differences.items()}

    def state(self, model: Model) -> dict[str, Tensor]:
        return {f"{name}.indices": difference.indices for name, difference in self._differences.items()}

    def load_state(self, model: Model, state: Tensors) -> None:
        if not self._differences:
            self._install(model, _ending_in(".indices", state))

    def size(self, model: Model) -> Size:
        k = count(self.parameters(model)) or self._k(model)
        return Size(k, k, k)

    def _k(self, model: Model) -> int:
        # This rounds first, so that the density `k / n` gives back k.
        return max(1, math.floor(round(self.density * count(self.eligible(model)), 4)))

    def sized_to(self, limit: int, meta_model: Callable[[], Model]) -> tuple[Self, bool]:
        density = min(1.0, limit / count(self.eligible(meta_model())))
        return self.resized(density), density == 1

    def delta(self, model: Model) -> dict[str, Tensor]:
        delta = {}
        for name, difference in self._differences.items():
            indices = difference.indices
            delta[f"{name}.indices"] = indices.int() if indices[-1] < 2**31 else indices
            delta[f"{name}.values"] = difference.values
        return delta

    def load_delta(self, model: Model, delta: Tensors) -> None:
        eligible = self.eligible(model)
        chosen = {name: delta[f"{name}.indices"].long() for name in eligible if f"{name}.indices" in delta}
        for name, indices in chosen.items():
            # The sampled matmul would read wherever a wrong index points.
            is_outside = (indices < 0) | (indices >= eligible[name].numel())
            if is_outside.any() or (indices.diff() <= 0).any():
                raise ValueError(f"the indices of {name} do not fit the model")
        self._install(model, chosen)
        super().load_delta(model, delta)

    def merge(self, model: Model) -> None:
        for difference in self._differences.values():
            difference.merge()


@dataclass
class BurnIn(Sparse):
    """This scores the weights by their gradients over some steps that update nothing."""

    burn_in: PositiveInt | None

    runs_in_stages = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self.totals: dict[str, Tensor] = {}

    @abstractmethod
    def accumulate(self, total: Tensor, gradient: Tensor) -> None:
        """Add one step's gradient of a tensor to its total, in place."""

    def prelude(self, model: Model, steps_per_epoch: int) -> Iterator[Phase]:
        from pet.models.placeholders import zeros_if_held

        eligible = self.eligible(model)
        self.totals = {
            name: self.totals[name] if name in self.totals else zeros_if_held(weight, weight.shape)
            for name, weight in eligible.items()
        }
        steps = prelude_steps(self.burn_in, steps_per_epoch)
        yield Phase("burn-in", eligible, steps, updates=False, selectable=False)

    def extra_parameters(self, model: Model) -> int:
        """Add a gradient and a total for each eligible weight."""
        return super().extra_parameters(model) + 2 * count(self.eligible(model))

    def after_step(self, model: Model, phase: Phase, step: int) -> None:
        if not phase.updates:
            for name, weight in phase.parameters.items():
                if weight.grad is not None:
                    self.accumulate(self.totals[name], weight.grad)

    def state(self, model: Model) -> dict[str, Tensor]:
        return super().state(model) or {f"{name}.total": total for name, total in self.totals.items()}

    def load_state(self, model: Model, state: Tensors) -> None:
        from pet.models.placeholders import is_placeholder

        super().load_state(model, state)
        held = {name: weight for name, weight in self.eligible(model).items() if not is_placeholder(weight)}
        totals = _ending_in(".total", state)
        self.totals = {name: total.to(held[name].device) for name, total in totals.items() if name in held}


def _ending_in(suffix: str, state: Tensors) -> dict[str, Tensor]:
    return {name.removesuffix(suffix): tensor for name, tensor in state.items() if name.endswith(suffix)}


def prelude_steps(given: int | None, steps_per_epoch: int) -> int:
    return given or min(steps_per_epoch, _MOST_PRELUDE_STEPS)
