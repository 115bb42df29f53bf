"""What `import pet` offers: running a job or a sweep, loading a model, and comparing runs."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pet.config.command import as_typed, tidy
from pet.config.compose import compose, output_dir_of
from pet.errors import PetError
from pet.job.launch import refuse_sweeps, run_config
from pet.python.arguments import Overrides, arguments_of
from pet.runs.result import Run
from pet.shipping.opening import open_run
from pet.system.logs import job_log
from pet.terminal.console import MessageHandler, err

if TYPE_CHECKING:
    from pet.python.comparison import Study
    from pet.shipping.trained import Device, TrainedModel


def run(*overrides: Overrides, train: Any = None, validation: Any = None, test: Any = None) -> Run:
    """Do what `pet KEY=VALUE...` does, and return the result and its folder.

    An override is such a text, or a dict of keys and values, which may be your own functions and classes.
    `train`, `validation` and `test` take a DataFrame, a `datasets.Dataset`, a list of dicts or a path.
    Raises UserError for a mistake in the config or the files, and Diverged for a loss that turns NaN.
    """
    splits = {"train": train, "validation": validation, "test": test}
    command = tidy(arguments_of(overrides, splits, sweeps=False))
    config = compose(command, "pet.run makes one run, and this is a sweep. Use pet.run_sweep.")
    refuse_sweeps(config)
    result, folder = run_config(config, as_typed(command, command.overrides))
    return Run(result.as_dict(), folder)


def run_sweep(*overrides: Overrides, train: Any = None, validation: Any = None, test: Any = None) -> Study:
    """Do what `pet -m KEY=A,B...` does, and return the comparison of its study.

    The arguments are those of `run`, but a list in a dict gives the values to sweep over. If only some jobs
    fail, this warns, and the comparison has them as its `failures`.
    """
    from pet.python.comparison import Study
    from pet.study.comparison import Comparison
    from pet.sweep import launching

    reported: list[Comparison] = []

    def on_report(comparison: Comparison, page: Path) -> None:
        reported.append(comparison)
        err.print(f"Report: {page}")

    splits = {"train": train, "validation": validation, "test": test}
    arguments = ["--multirun", *arguments_of(overrides, splits, sweeps=True)]
    try:
        launching.train(arguments, on_report=on_report)
    except PetError as error:
        if not any(comparison.contests for comparison in reported):
            raise
        err.print(str(error), style="yellow")
    if not reported:  # It was a dry run, or its time was up before a round was complete.
        return Study(output_dir_of(tidy(arguments)), None, 1.0, [], [], [], [], [], {}, {})
    first, *others = reported
    root = os.path.commonpath([comparison.folder.absolute() for comparison in reported])
    return compare(root, baseline=first.baseline, margin=first.margin) if others else Study.of(first)


def load(
    run: Run | str | Path,
    *,
    model: str | Path | None = None,
    config_dir: str | Path | None = None,
    device: Device = "auto",
    trust_remote_code: bool = False,
    beams: int | None = None,
    max_new_tokens: int | None = None,
) -> TrainedModel:
    """Load the model that a run trained, from its folder or from what `pet.run` returned.

    `model` says where the backbone is, if it has moved. `config_dir` allows the run to import your own method
    or task from that folder, and `trust_remote_code` to run the backbone's own Python files. `beams` and
    `max_new_tokens` override the settings of a generative run. Raises UserError for a different backbone,
    a damaged file or a newer format.
    """
    with job_log(MessageHandler()):
        opened = open_run(run.path if isinstance(run, Run) else run, model, config_dir, trust_remote_code)
        opened.search_with(beams, max_new_tokens)
        from pet.shipping.trained import TrainedModel

        return TrainedModel(opened, device)


def compare(folder: str | Path, *, baseline: str | None = None, margin: float = 1.0) -> Study:
    """Compare all runs under the folder, as `pet report` does, but write no file.

    With `baseline`, a method's name, the others are compared with that alone. Two methods are equivalent if
    they are shown to differ by no more than `margin` points.
    """
    from pet.python.comparison import Study
    from pet.study import comparison

    return Study.of(comparison.compare(Path(folder).expanduser(), baseline, margin))
