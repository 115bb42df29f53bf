"""Starting one job: skipping it if it has finished, and else running it here or in workers of its own."""

import logging
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from pet.config.schema import Config
from pet.errors import PetError, UserError
from pet.hardware.process_group import init_process_group
from pet.hardware.workers import in_workers
from pet.job.completion import completion, result_fingerprint
from pet.job.plan import Plan, plan_job
from pet.job.resolved import resolved_config
from pet.runs.attempts import read_attempt, record_failure
from pet.runs.locks import Busy
from pet.runs.result import Result, read_result
from pet.system.logs import job_log, log, quiet
from pet.system.processes import isolated
from pet.terminal.console import MessageHandler, err, silenced

SweepView = Mapping[Path, str]
"""This has the fingerprint of each run's result as the sweep found it. `force` repeats no later one."""
CHANGED = (
    "The rows, the model, the precision or your own code have changed since the sweep began, so its runs "
    "could not be compared. Restore them, or run the command again to start on them as they are now."
)


class SeveralFolds(UserError):
    """The command line answers this by making a sweep of the folds."""


def refuse_sweeps(config: Config) -> None:
    """Refuse the sweeps that a single config can ask for."""
    if config.data.all_folds:
        raise SeveralFolds(
            f"data.folds={config.data.folds} takes a run for each fold. Choose one with data.fold=0, "
            "or use pet.run_sweep or the command line, with pet's own sweeper."
        )
    for key in config.policies:
        raise UserError(f"{key}={getattr(config, key)} is for sweeps. Add -m to the command, or drop it.")


def run_config(
    config: Config, arguments: Sequence[str], sweep: SweepView | None = None
) -> tuple[Result, Path]:
    if config.jobs > 1 and sweep is None:
        err.print(f"jobs={config.jobs} is for sweeps. To spread one run, use hardware=ddp.", style="yellow")
    return run_planned(partial(plan_job, replace(config, jobs=1), arguments), sweep)


def run_planned(make_plan: Callable[[], Plan], sweep: SweepView | None = None) -> tuple[Result, Path]:
    """Run the job, whose processes each make the plan for themselves."""
    group = init_process_group()
    with job_log(MessageHandler()) as run_log, silenced(not group.is_main), group.catch_rank_failure():
        plan = make_plan()
        config = plan.config
        if sweep and plan.folder not in sweep:
            raise UserError(CHANGED)
        if len({*group.all_gather(plan.identity)}) > 1:
            raise UserError("The processes differ in their config, model or rows. Give them all the same.")
        found = read_result(plan.folder) if group.is_main and not config.dry_run else None
        result_to_replace = sweep[plan.folder] if sweep else result_fingerprint(found)
        result, is_complete = (None, False) if config.dry_run else completion(plan, result_to_replace, group)
        if result and is_complete:
            for warning in plan.dataset.warnings if sweep is None else []:
                log.warning(warning)
            log.info("This run has already finished. To repeat it, add force=true.")
            return result, plan.folder
        try:
            if group.size < plan.hardware.processes and not config.dry_run:
                if plan.hardware.strategy == "pipeline":  # A mistake may lie in the very number of processes.
                    isolated(partial(_check, make_plan))
                return _in_workers(plan, partial(run_planned, make_plan, sweep))
            # Importing transformers takes seconds, which a mistake or a finished run should not wait for.
            from pet.job.run import run_job

            return run_job(plan, run_log, group, result_to_replace, in_sweep=sweep is not None), plan.folder
        except KeyboardInterrupt as interrupt:
            if group.is_main and sweep is None and read_attempt(plan.folder):
                own = ["--config-dir", str(plan.config_dir)] if plan.config_dir else []
                command = shlex.join(["pet", "resume", str(plan.folder), *own])
                interrupt.__notes__ = [f"To go on, run the same command, or: {command}"]
            raise


def _check(make_plan: Callable[[], Plan]) -> None:
    from pet.job.preparation import prepare

    with job_log(logging.NullHandler()), quiet("transformers"):
        prepare(make_plan())


def _in_workers(plan: Plan, work: Callable[[], tuple[Result, Path]]) -> tuple[Result, Path]:
    try:
        return in_workers(work, plan.hardware.processes)
    except PetError as error:
        # The main process may have died, or have known only that another did.
        if not isinstance(error, Busy | UserError) and (planned := read_attempt(plan.folder)):
            record_failure(plan.folder, resolved_config(plan), planned, error)
        raise
