"""`pet KEY=VALUE...`: Hydra composes each job, and pet runs it."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import hydra

from pet.config.command import CONF, tidy
from pet.config.diagnosis import explained
from pet.config.loader import HYDRA_VERSION
from pet.config.stored import check_config_path
from pet.job.launch import SeveralFolds
from pet.sweep.task_function import OnReport, TaskFunction
from pet.terminal.report import show_report

# pet makes its own folders and logs. These are overrides, so that they also hold for a run's config.yaml.
_HYDRA_SETTINGS = [
    "hydra.run.dir=.",
    "hydra.sweep.dir=${output_dir}/.hydra",
    "hydra.sweep.subdir=.",
    "hydra.output_subdir=null",
    "hydra/job_logging=none",
    "hydra/hydra_logging=none",
]


def train(arguments: Sequence[str], fetching: bool = False, on_report: OnReport = show_report) -> None:
    command = tidy(arguments)
    check_config_path(command)
    try:
        _launch(TaskFunction(command, fetching, on_report))
    except SeveralFolds:
        if command.multirun:
            raise
        command = replace(command, multirun=True, flags=[*command.flags, "--multirun"])
        _launch(TaskFunction(command, fetching, on_report))


def _launch(task_function: TaskFunction) -> None:
    command = task_function.command
    # A run's config.yaml has no defaults list to choose these.
    plugins = [] if command.config_path == CONF else ["hydra/sweeper=pet", "hydra/launcher=pet"]
    # The overrides come first, or a flag with an optional value would take one as its value.
    with (
        explained(command),
        _hydra_arguments([*_HYDRA_SETTINGS, *plugins, *command.overrides, *command.flags]),
    ):
        hydra.main(str(CONF), "config", version_base=HYDRA_VERSION)(task_function)()


@contextmanager
def _hydra_arguments(arguments: list[str]) -> Iterator[None]:
    """Give Hydra these arguments in `sys.argv`, and stop it from printing errors and exiting by itself."""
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
