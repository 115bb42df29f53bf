"""A sweep from its arguments to its report. The jobs go, round by round, to whichever launcher is chosen."""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn, JobStatus
from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext
from omegaconf import DictConfig

from pet.config.schema import Config
from pet.errors import PetError, UserError, describe, did_you_mean
from pet.logs import job_log
from pet.runs import folder as run_folder
from pet.runs.result import failed, read_result, write_result
from pet.runs.tracking import track_failure
from pet.study.comparison import compare
from pet.study.forms import write_report
from pet.study.forms.tracking import track_summary
from pet.study.records import read_records
from pet.sweep.display import Progress, show_plan, what_failed
from pet.sweep.jobs import Job, checked
from pet.sweep.requests import Request, requests_of
from pet.sweep.schedule import Schedule
from pet.sweep.task import TaskFunction
from pet.terminal.console import MessageHandler, err, out
from pet.terminal.progress import working_on
from pet.terminal.report import show_report

# These run one job after another, and so are given one at a time.
_SERIAL_LAUNCHERS = ("PetLauncher", "BasicLauncher")


def sweep(
    context: HydraContext,
    task_function: TaskFunction,
    node: DictConfig,
    params: Mapping[str, Any],
    arguments: Sequence[str],
) -> None:
    with job_log(MessageHandler()):
        requests = requests_of(task_function.command, params, arguments, context)
        _check_baseline(requests)
        launcher = Plugins.instance().instantiate_launcher(
            context, replace(task_function, in_sweep=True), node
        )
        err.print("Checking the jobs.")
        schedule = Schedule(checked(requests))
        dry_run = any(request.config.dry_run for request in requests)
        show_plan(out if dry_run else err, schedule)
        if dry_run:
            out.print("Dry run: nothing was trained.")
            return
        _run(schedule, launcher)
        for folder, config in {job.folder.parent: job.request.config for job in schedule.jobs}.items():
            _report(folder, config, is_new=bool(schedule.errors))
    if failures := what_failed(schedule):
        raise PetError(failures)


def _run(schedule: Schedule, launcher: Launcher) -> None:
    progress, serial = Progress(schedule), type(launcher).__name__ in _SERIAL_LAUNCHERS
    while waiting := schedule.to_run:
        for jobs in [[job] for job in waiting] if serial else [waiting]:
            progress.beginning(jobs)
            began = time.monotonic()
            endings = launcher.launch([job.request.command.overrides for job in jobs], len(schedule.errors))
            seconds = time.monotonic() - began if len(jobs) == 1 else None
            for job, ending in zip(jobs, endings, strict=True):
                error = schedule.errors[job.folder] = _error_of(ending)
                if error:
                    _record(job, error)
                progress.ended(job, error, seconds)
        schedule.update()


def _error_of(ending: JobReturn) -> PetError | None:
    if ending.status == JobStatus.COMPLETED:
        return None
    error = ending._return_value  # `return_value` would print and raise it.
    # Its frames, and those of its cause, would keep the job's model alive.
    error.__traceback__ = error.__cause__ = error.__context__ = None
    return error if isinstance(error, PetError) else PetError(describe(error))


def _record(job: Job, error: PetError) -> None:
    """A job that crashed, or failed before it had a folder, could not do this itself."""
    with suppress(PetError, OSError), run_folder.claimed(job.folder):
        result = read_result(job.folder) or {}
        if result.get("status") != "finished" and result.get("error") != str(error):
            write_result(job.folder, failed(job.planned, error))
            with (job.folder / "run.log").open("a", encoding="utf-8", errors="backslashreplace") as log:
                print(error, *getattr(error, "__notes__", []), sep="\n", file=log)
            track_failure(job.request.config, job.planned, job.folder)


def _check_baseline(requests: Sequence[Request]) -> None:
    """Now, and not when the report is due."""
    config = requests[0].config
    names = {str(request.config.peft.get("name")) for request in requests}
    if config.baseline is not None and config.baseline.partition(" ")[0] not in names:
        names |= {run.result.method for run in read_records(run_folder.study_folder(config))[0]}
        if config.baseline.partition(" ")[0] not in names:
            raise UserError(
                f"baseline={config.baseline} is no method of this study."
                f"{did_you_mean(config.baseline, names)} The choices are {', '.join(sorted(names))}."
            )


def _report(folder: Path, config: Config, is_new: bool) -> None:
    """Over the whole study, so that a sweep's methods are compared with those of earlier ones."""
    with working_on("Writing the report"):
        if not folder.is_dir():  # Every job failed to make it.
            return
        try:
            comparison = compare(folder, config.baseline, config.margin)
        except UserError as error:
            if config.baseline is None:
                err.print(f"There is no report. {error}", style="yellow")
                return
            err.print(f"The report compares all pairs. {error}", style="yellow")
            return _report(folder, replace(config, baseline=None), is_new)
        page = write_report(comparison)
        if is_new or not (folder / "wandb").exists():
            track_summary(comparison, config)
    show_report(comparison, page)
