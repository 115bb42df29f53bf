"""The function that Hydra calls for each job. A launcher may send it to another process or machine."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from io import StringIO
from pathlib import Path
from typing import cast

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf

from pet.config.command import Command, as_typed
from pet.config.compose import to_config
from pet.errors import PetError, portable
from pet.job.launch import SweepView, refuse_sweeps, run_config
from pet.study.comparison import Comparison
from pet.terminal.report import show_report
from pet.terminal.result import show_result

OnReport = Callable[[Comparison, Path], None]
"""This is called with each study that a sweep has reported on, and the path of its page."""


@dataclass(frozen=True)
class TaskFunction:
    command: Command
    fetching: bool = False  # If so, the sweeper only checks the jobs, which downloads what they need.
    on_report: OnReport = show_report
    sweep: SweepView | None = None  # pet's sweeper sets this, and shows the plan and the result itself.

    def __call__(self, node: DictConfig) -> None:
        try:
            config = to_config(node, self.command)
            overrides = cast(list[str], OmegaConf.to_container(HydraConfig.get().overrides.task))
            arguments = as_typed(self.command, overrides, config.policies)
            if self.sweep is not None:
                run_config(config, arguments, self.sweep)
            else:
                refuse_sweeps(config)
                show_result(*run_config(config, arguments))
        except PetError:
            if self.sweep is None and not self.command.multirun:
                # Hydra would put the whole command line above the message.
                sys.stderr = StringIO()
            raise
        except Exception as error:
            if self.sweep is not None:
                raise portable(error) from None
            raise
