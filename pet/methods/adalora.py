"""AdaLoRA: low-rank updates as P diag(e) Q start too large, and training prunes the least important of the e.

So the ranks go to the layers that need them. A penalty keeps P and Q near orthogonal.
Zhang et al. 2023, "AdaLoRA: Adaptive Budget Allocation for Parameter-Efficient Fine-Tuning". The layers and
the allocator are peft's.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from heapq import nlargest
from typing import TYPE_CHECKING, Annotated, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from pet.config.values import Probability
from pet.errors import UserError
from pet.methods.method import Phase, Size, Tensors, copy_into, count
from pet.methods.peft_layers import PeftLayers

if TYPE_CHECKING:
    from peft import AdaLoraConfig
    from torch import Tensor

    from pet.models.model import Model

_IMPORTANCE = ("ipt", "exp_avg_ipt", "exp_avg_unc")


@dataclass
class AdaLoRA(PeftLayers):
    r: PositiveInt
    start_ratio: Annotated[float, Field(gt=1)]
    alpha: PositiveFloat | None
    dropout: Probability
    prune_from: Probability
    prune_until: Annotated[float, Field(gt=0, le=1)]
    prune_every: PositiveInt
    orthogonality: NonNegativeFloat

    knob = "r"
    merges = True
    runs_sharded = True  # Its penalty and its pruning touch only its own layers.

    def __post_init__(self) -> None:
        super().__post_init__()
        self.alpha = self.alpha or 2.0 * self.r
        if self.prune_from >= self.prune_until:
            raise UserError(
                f"peft.prune_from={self.prune_from} must be below peft.prune_until={self.prune_until}."
            )

    def resized(self, value: float) -> Self:
        assert self.alpha
        return replace(self, r=int(value), alpha=self.alpha / self.r * value)

    def peft_config(self, model: Model, layers: list[str]) -> AdaLoraConfig:
        from peft import AdaLoraConfig

        return AdaLoraConfig(
            init_r=math.ceil(self.r * self.start_ratio),
            target_r=self.r,
            lora_alpha=self.alpha,  # type: ignore[arg-type]
            lora_dropout=self.dropout,
            deltaT=self.prune_every,
            orth_reg_weight=self.orthogonality,
            total_step=1,  # `phases` sets the schedule.
            target_modules=layers,
        )

    def attach(self, model: Model) -> None:
        super().attach(model)
        self._config = self._wrapper.peft_config["default"]
        self._pruned: dict[str, Tensor] = {}

    def phases(self, model: Model, steps: int, steps_per_epoch: int) -> Iterator[Phase]:
        # peft prunes for the last time at step `total_step - tfinal`, by the importance that it saw before.
        last_pruning = max(2, math.ceil(self.prune_until * steps))
        if steps == 1:
            raise UserError("peft=adalora needs two steps or more to choose its ranks. Train for longer.")
        self._config.total_step, self._config.tfinal = steps, steps - last_pruning
        self._config.tinit = min(int(self.prune_from * steps), last_pruning - 1)
        yield Phase("training", self.parameters(model), steps, final_size_from=last_pruning)

    def penalty(self, model: Model, phase: Phase) -> Tensor:
        """Return the orthogonality penalty, which peft adds only inside its own forward pass."""
        import torch

        factors = [p if ".lora_A." in n else p.T for n, p in phase.parameters.items() if ".lora_E." not in n]
        identity = torch.eye(self._config.init_r, device=factors[0].device)
        return self.orthogonality * torch.stack([(f @ f.T - identity).norm() for f in factors]).mean()

    def after_step(self, model: Model, phase: Phase, step: int) -> None:
        if step <= phase.final_size_from:
            self._wrapper.base_model.update_and_allocate(step)
            return
        # peft would do the same, but copy each mask to the device at each step, and wait for that.
        self._pruned = self._pruned or {layer: self._pruned_ranks(model, layer) for layer in self._layers}
        for layer, pruned in self._pruned.items():
            model.network.get_submodule(layer).lora_E["default"].detach().masked_fill_(pruned, 0)

    def _pruned_ranks(self, model: Model, layer: str) -> Tensor:
        import torch

        from pet.data.layout import upload

        pruned = torch.ones(self._config.init_r, 1, dtype=torch.bool)
        pruned[self._kept(layer)] = False
        return upload(pruned, model.network.device)

    def state(self, model: Model) -> dict[str, Tensor]:
        """Return the averages of importance and the remaining ranks, which peft's `state_dict` lacks."""
        import torch

        pattern = self._config.rank_pattern or {}
        state = {f"kept/{name}": torch.tensor(kept) for name, kept in pattern.items()}
        for kind in _IMPORTANCE:
            averages = getattr(self._wrapper.base_model.rankallocator, kind)
            state |= {f"{kind}/{name}": values for name, values in averages.items()}
        return state

    def load_state(self, model: Model, state: Tensors) -> None:
        kinds: dict[str, dict[str, Tensor]] = {kind: {} for kind in ("kept", *_IMPORTANCE)}
        for key, values in state.items():
            kind, _, name = key.partition("/")
            kinds[kind][name] = values.to(model.network.device)
        self._config.rank_pattern = {name: kept.tolist() for name, kept in kinds.pop("kept").items()} or None
        vars(self._wrapper.base_model.rankallocator).update(kinds)

    def size(self, model: Model) -> Size:
        """Count the remaining ranks. Before pruning, take the largest layers', so that a budget holds."""
        if self._config.rank_pattern:
            final = count({name: tensor for name, tensor in self.delta(model).items() if ".lora_" in name})
        else:
            ranks = [sum(model.sides(layer)) + 1 for layer in self._layers] * self._config.init_r
            final = sum(nlargest(self.r * len(self._layers), ranks))
        return Size(final, count(self.parameters(model)), final)

    def delta(self, model: Model) -> dict[str, Tensor]:
        """Return the remaining ranks and their indices."""
        import torch

        delta = {}
        for layer in self._layers:
            kept = self._kept(layer)
            delta[f"{layer}.kept"] = torch.tensor(kept, dtype=torch.int32)
            delta |= {name: ranks[kept] for name, ranks in self._by_rank(model, layer).items()}
        return delta

    def load_delta(self, model: Model, delta: Tensors) -> None:
        """Restore the remaining ranks. The pruned ones keep their initial values, whose e is 0."""
        kept = {layer: delta[f"{layer}.kept"].tolist() for layer in self._layers}
        self._config.rank_pattern = {
            f"{layer}.lora_E.default": [rank in ranks for rank in range(self._config.init_r)]
            for layer, ranks in kept.items()
        }
        copy_into(self.delta(model), delta)  # This only checks names and shapes, since it fills copies.
        for layer in self._layers:
            for name, ranks in self._by_rank(model, layer).items():
                ranks[kept[layer]] = delta[name].to(ranks.device)

    def _kept(self, layer: str) -> list[int]:
        if not (pattern := self._config.rank_pattern):
            return list(range(self.r))
        return [rank for rank, kept in enumerate(pattern[f"{layer}.lora_E.default"]) if kept]

    def _by_rank(self, model: Model, layer: str) -> dict[str, Tensor]:
        """Return views of a layer's three parameters, each with one row per rank."""
        names = {part: f"{layer}.lora_{part}.default" for part in "ABE"}
        views = {name: model.network.get_parameter(name).detach() for name in names.values()}
        return views | {names["B"]: views[names["B"]].T}
