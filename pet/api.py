"""What `import pet` offers: running one job, loading its model, and comparing runs."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from pet.config.command import as_typed, tidy
from pet.config.compose import compose
from pet.job.launch import refuse_sweeps, run_config
from pet.runs.result import Run
from pet.shipping.opening import open_run
from pet.system.logs import job_log
from pet.terminal.console import MessageHandler

if TYPE_CHECKING:
    from pet.shipping.trained import Device, TrainedModel
    from pet.study.comparison import Comparison


def run(*overrides: str) -> Run:
    """Do what `pet KEY=VALUE...` does, and return the result and its folder.

    Raises UserError for a mistake in the config or the files, and Diverged for a loss that turns NaN.
    """
    command = tidy(overrides)
    refusal = "pet.run makes one run, and this is a sweep. Call it in a loop, or use the command line."
    config = compose(command, refusal)
    refuse_sweeps(config)
    result, folder = run_config(config, as_typed(command, command.overrides))
    return Run(result.as_dict(), folder)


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


def compare(folder: str | Path, *, baseline: str | None = None, margin: float = 1.0) -> Comparison:
    """Compare all runs under the folder, as `pet report` does, but write no file.

    With `baseline`, a method's name, the others are compared with that alone. Two methods are equivalent if
    they are shown to differ by no more than `margin` points.
    """
    from pet.study import comparison

    return comparison.compare(Path(folder).expanduser(), baseline, margin)
