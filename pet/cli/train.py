"""`pet KEY=VALUE...`: Hydra composes each job, and pet runs it."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from io import StringIO
from typing import cast

import hydra
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf

from pet.api import run_config
from pet.config.command import CONF, as_typed, tidy
from pet.config.compose import HYDRA_VERSION, explained, to_config
from pet.errors import PetError
from pet.terminal.console import err
from pet.terminal.summary import show_result

# pet makes its own folders and logs. These are overrides, so that they also hold for a run's config.yaml.
_HYDRA_SETTINGS = [
    "hydra.run.dir=.",
    "hydra.sweep.dir=${output_dir}/.hydra",
    "hydra.sweep.subdir=.",
    "hydra.output_subdir=null",
    "hydra/job_logging=none",
    "hydra/hydra_logging=none",
]


def train(arguments: Sequence[str]) -> None:
    command = tidy(arguments)

    @hydra.main(str(CONF), "config", version_base=HYDRA_VERSION)
    def job(node: DictConfig) -> None:
        try:
            overrides = cast(list[str], OmegaConf.to_container(HydraConfig.get().overrides.task))
            show_result(run_config(to_config(node, command), as_typed(command, overrides)))
        except PetError as error:
            if command.multirun:
                # Hydra goes on to the other jobs, and at the end reports only the first failure.
                err.print(f"This job failed: {error}", style="red")
            else:
                # Hydra would put the whole command line above the message.
                sys.stderr = StringIO()
            raise

    # The overrides come first, or a flag with an optional value would take one for it.
    with explained(command), _hydra_sees([*_HYDRA_SETTINGS, *command.overrides, *command.flags]):
        job()


@contextmanager
def _hydra_sees(arguments: list[str]) -> Iterator[None]:
    """Hydra reads `sys.argv`, and unless told otherwise prints errors itself and exits with 1."""
    argv, stderr, full_error = sys.argv, sys.stderr, os.environ.get("HYDRA_FULL_ERROR")
    sys.argv, os.environ["HYDRA_FULL_ERROR"] = ["pet", *arguments], "1"
    try:
        yield
    finally:
        sys.argv, sys.stderr = argv, stderr
        if full_error is None:
            del os.environ["HYDRA_FULL_ERROR"]
        else:
            os.environ["HYDRA_FULL_ERROR"] = full_error
