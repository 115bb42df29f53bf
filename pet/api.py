"""Running one job, loading its model and comparing runs, for the command line and for Python."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from pet.config.command import as_typed, tidy
from pet.config.compose import compose, swept_by_preset
from pet.config.schema import Config
from pet.errors import UserError
from pet.logs import job_log, log
from pet.plan import plan_job
from pet.runs.result import Run, finished_result
from pet.shipping.opening import open_run
from pet.terminal.console import MessageHandler

if TYPE_CHECKING:
    from pet.shipping.trained import Device, TrainedModel
    from pet.study.comparison import Comparison


def run(*overrides: str) -> Run:
    """Do what `pet KEY=VALUE...` does, and return the result and its folder.

    Raises UserError for a mistake in the config or the files, and Diverged for a loss that turns NaN.
    """
    command = tidy(overrides)
    if command.multirun or swept_by_preset(command):
        raise UserError(
            "pet.run makes one run, and this is a sweep. Call it in a loop, or use the command line."
        )
    config = compose(command)
    refuse_tuning(config)
    return run_config(config, as_typed(command, command.overrides))


def load(
    run: Run | str | Path,
    *,
    model: str | Path | None = None,
    config_dir: str | Path | None = None,
    device: Device = "auto",
) -> TrainedModel:
    """The model that a run trained, from its folder or from what `pet.run` returned.

    `model` says where the backbone is, if it has moved. `config_dir` allows the run to import your own method
    or task from that folder. Raises UserError for a different backbone, a damaged file or a newer format.
    """
    with job_log(MessageHandler()):
        opened = open_run(run.path if isinstance(run, Run) else run, model, config_dir)
        from pet.shipping.trained import TrainedModel

        return TrainedModel(opened, device)


def compare(folder: str | Path, *, baseline: str | None = None, margin: float = 1.0) -> Comparison:
    """The comparison that `pet report` shows, of all runs under the folder. Writes nothing.

    With `baseline`, a method's name, the others are compared with that alone. Two methods are equivalent if
    they are shown to differ by no more than `margin` points.
    """
    from pet.study import comparison

    return comparison.compare(Path(folder).expanduser(), baseline, margin)


def refuse_tuning(config: Config) -> None:
    if config.tune is not None:
        raise UserError(f"tune={config.tune} takes several runs. Add -m on the command line, or drop it.")


def run_config(config: Config, arguments: Sequence[str], brief: bool = False) -> Run:
    with job_log(MessageHandler()) as run_log:
        plan = plan_job(config, arguments)
        result = None if config.force or config.dry_run else finished_result(plan.folder)
        if result and not plan.lacks_outputs(result):
            log.info("This run has already finished. To repeat it, add force=true.")
            return Run(result, plan.folder)
        # Importing transformers takes seconds, which a mistake or a finished run should not wait for.
        from pet.job import run_job

        return Run(run_job(plan, run_log, brief), plan.folder)
