"""A sweep from its arguments to its report. The jobs go, round by round, to whichever launcher is chosen."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from hydra.core.plugins import Plugins
from hydra.types import HydraContext
from omegaconf import DictConfig

from pet.config.schema import Config, seconds_in
from pet.errors import PetError, UserError, did_you_mean
from pet.hardware.process_group import group_from_environment
from pet.job.completion import result_fingerprint
from pet.runs.attempts import record_failure
from pet.runs.folder import study_folder
from pet.runs.locks import Busy
from pet.study.comparison import compare
from pet.study.records import read_records
from pet.study.renderers import write_report
from pet.study.renderers.tracking import track_summary
from pet.sweep.display import Progress, show_fetched, show_plan, show_time_is_up, what_failed
from pet.sweep.jobs import Job, checked
from pet.sweep.launcher import Local
from pet.sweep.requests import Request, requests_of
from pet.sweep.runner import AnyLauncher, Runner
from pet.sweep.schedule import Schedule
from pet.sweep.task_function import OnReport, TaskFunction
from pet.system.garbage import resume_collection
from pet.system.logs import job_log
from pet.system.signals import limited_to
from pet.terminal.console import MessageHandler, err, out
from pet.terminal.progress import working_on

# Of a time limit, this much is kept for the running jobs to save, and for the report.
_SECONDS_TO_END = 30


def sweep(
    context: HydraContext,
    task_function: TaskFunction,
    node: DictConfig,
    params: Mapping[str, Any],
    arguments: Sequence[str],
) -> None:
    if group_from_environment().size > 1:
        raise UserError("A sweep starts its own processes. Run it without torchrun, and with hardware=ddp.")
    began = time.monotonic()
    resume_collection()
    with job_log(MessageHandler()):
        requests = requests_of(task_function.command, params, arguments, context)
        if task_function.fetching:
            show_fetched(checked([replace(request, cluster_gpus=math.inf) for request in requests]))
            return
        _check_baseline(requests)
        side_by_side, time_limit = requests[0].config.jobs, requests[0].config.time_limit
        view: dict[Path, str] = {}
        runner, gpus = _runner(context, TaskFunction(task_function.command, sweep=view), node, side_by_side)
        err.print("Checking the jobs.")
        schedule = Schedule(checked([replace(request, cluster_gpus=gpus) for request in requests]))
        dry_run = any(request.config.dry_run for request in requests)
        show_plan(out if dry_run else err, schedule)
        if dry_run:
            out.print("Dry run: nothing was trained.")
            return
        rounds = _Rounds(schedule, Progress(schedule, side_by_side), view)
        with limited_to(None if time_limit is None else _seconds_to_train(time_limit, began)):
            rounds.run(runner)
        if rounds.are_over or any(is_complete for _, is_complete in schedule.rounds()):
            early = {folder for own, is_complete in schedule.rounds() if not is_complete for folder in own}
            for folder, config in {job.folder.parent: job.request.config for job in schedule.jobs}.items():
                _report(folder, config, early, bool(schedule.errors), task_function.on_report)
        if not rounds.are_over:
            show_time_is_up(schedule, time_limit)
    if failures := what_failed(schedule):
        raise PetError(failures)


def _seconds_to_train(time_limit: str | float, began: float) -> float:
    seconds = seconds_in(time_limit)
    return seconds - min(_SECONDS_TO_END, seconds / 3) - (time.monotonic() - began)


def _runner(
    context: HydraContext, task_function: TaskFunction, node: DictConfig, side_by_side: int
) -> tuple[Runner, int | None]:
    """Return the runner, and the number of GPUs that each job will get if it runs on another machine."""
    target = str(node.hydra.launcher._target_)
    if target.endswith(".PetLauncher"):
        return Local(context, task_function, node, side_by_side), None
    if side_by_side > 1:
        hint = "On Slurm, hydra.launcher.array_parallelism limits the jobs that run at a time."
        raise UserError(f"jobs={side_by_side} is for pet's own launcher, so drop it. {hint}")
    plugin = "hydra_plugins.hydra_submitit_launcher"
    if target.startswith(plugin) and not find_spec(plugin):
        raise UserError("This launcher needs submitit. Run `pip install hydra-submitit-launcher`.")
    launcher = Plugins.instance().instantiate_launcher(context, task_function, node)
    if not target.startswith(plugin):
        return AnyLauncher(launcher), None
    from pet.sweep.cluster import Cluster

    cluster = Cluster(launcher)
    return cluster, cluster.gpus


@dataclass
class _Rounds:
    schedule: Schedule
    progress: Progress
    view: dict[Path, str]  # This is the SweepView that goes to each job.
    are_over: bool = False

    def run(self, runner: Runner) -> None:
        """Run all rounds. A job that another process has is left to it, and taken over if that one dies."""
        schedule = self.schedule
        while waiting := schedule.to_run:
            runner.run(filter(schedule.is_free, waiting), self)
            for job in schedule.catch_up():
                self.ended(job, None, None)
            if len(left := schedule.to_run) < len(waiting):
                schedule.update()
            elif not any(map(schedule.is_free, left)):
                self.progress.waiting(len(left))
                time.sleep(1)
        self.are_over = True

    def beginning(self, jobs: Sequence[Job]) -> int:
        self.view.update({job.folder: result_fingerprint(job.earlier) for job in jobs})
        return self.progress.beginning(jobs)

    def ended(self, job: Job, error: PetError | None, seconds: float | None) -> None:
        if not isinstance(error, Busy):
            self.schedule.errors[job.folder] = error
            if error:
                record_failure(job.folder, job.request.config, job.planned, error)
        self.progress.ended(job, error, seconds)


def _check_baseline(requests: Sequence[Request]) -> None:
    """Refuse an unknown baseline before any job runs, and not only when the report is due."""
    config = requests[0].config
    names = {str(request.config.peft.get("name")) for request in requests}
    if config.baseline is None or (method := config.baseline.partition(" ")[0]) in names:
        return
    names |= {run.result.method for run in read_records(study_folder(config))[0]}
    if method not in names:
        hint = f"{did_you_mean(config.baseline, names)} The choices are {', '.join(sorted(names))}."
        raise UserError(f"baseline={config.baseline} is not a method of this study.{hint}")


def _report(folder: Path, config: Config, early: set[Path], is_new: bool, on_report: OnReport) -> None:
    """Report on the whole study, so that a sweep's methods are compared with those of earlier sweeps."""
    with working_on("Writing the report"):
        if not folder.is_dir():  # Every job failed to make it.
            return
        try:
            comparison = compare(folder, config.baseline, config.margin, early)
        except UserError as error:
            if config.baseline is None:
                err.print(f"There is no report. {error}", style="yellow")
                return
            err.print(f"The report compares all pairs. {error}", style="yellow")
            return _report(folder, replace(config, baseline=None), early, is_new, on_report)
        page = write_report(comparison)
        if is_new or not (folder / "wandb").exists():
            track_summary(comparison, config)
    on_report(comparison, page)
