"""torch's Muon for matrices and its AdamW for all else, as one optimizer."""

from collections.abc import Collection
from typing import Any

import torch
from torch import Tensor
from torch.optim import AdamW, Muon, Optimizer


class MuonWithAdamW(Optimizer):
    def __init__(
        self, groups: list[dict[str, Any]], matrices: Collection[Tensor], momentum: float, **adam: Any
    ) -> None:
        """Scale Muon's updates to AdamW's size (Liu et al. 2025), so that the same learning rates suit it."""

        def among(is_matrix: bool) -> list[dict[str, Any]]:
            own = ([p for p in group["params"] if (p in matrices) == is_matrix] for group in groups)
            return [group | {"params": each} for group, each in zip(groups, own, strict=True) if each]

        self._parts: list[Optimizer] = []
        if for_muon := among(True):
            self._parts.append(Muon(for_muon, momentum=momentum, adjust_lr_fn="match_rms_adamw"))
        if for_adam := among(False):
            self._parts.append(AdamW(for_adam, **adam))
        super().__init__([group for part in self._parts for group in part.param_groups], {})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        groups = iter(self.param_groups)
        for part in self._parts:
            # Loading a checkpoint replaces the groups and the state, so the parts get them anew.
            part.param_groups, part.state = [next(groups) for _ in part.param_groups], self.state
            part.step()
