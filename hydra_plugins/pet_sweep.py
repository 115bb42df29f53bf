"""Hydra takes sweepers and launchers only from this package. The work is done in `pet.sweep`.

Every Hydra application imports this file, so it imports pet only when a sweep begins.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

from hydra.core.config_store import ConfigStore
from hydra.core.utils import JobReturn
from hydra.plugins.launcher import Launcher
from hydra.plugins.sweeper import Sweeper
from hydra.types import HydraContext
from omegaconf import DictConfig


class PetSweeper(Sweeper):
    def __init__(self, params: dict[str, Any] | None) -> None:
        self.params = params or {}

    def setup(self, *, hydra_context: HydraContext, task_function: Any, config: DictConfig) -> None:
        self._setup = hydra_context, task_function, config

    def sweep(self, arguments: list[str]) -> None:
        from pet.sweep.sweeper import sweep

        sweep(*self._setup, self.params, arguments)


class PetLauncher(Launcher):
    def setup(self, *, hydra_context: HydraContext, task_function: Any, config: DictConfig) -> None:
        self._setup = hydra_context, task_function, config

    def launch(self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int) -> Sequence[JobReturn]:
        from pet.sweep.launcher import Local

        local = Local(*self._setup)
        return [local.launch(job, number) for number, job in enumerate(job_overrides, initial_job_idx)]


_store = partial(ConfigStore.instance().store, "pet", provider="pet")
_store({"_target_": f"{__name__}.PetSweeper", "params": None}, group="hydra/sweeper")
_store({"_target_": f"{__name__}.PetLauncher"}, group="hydra/launcher")
