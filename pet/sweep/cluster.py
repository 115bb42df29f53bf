"""Rounds of jobs as Slurm job arrays, through Hydra's submitit launchers.

Their own `launch` hides the jobs' numbers, drops all results at the first crash, and without Slurm's
accounting waits for ever for a job that was killed. So pet submits their jobs, and watches them, itself.
"""

import os
import re
import signal
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import submitit
from hydra.core.singleton import Singleton
from hydra_plugins.hydra_submitit_launcher.config import BaseQueueConf
from submitit.core.utils import FailedJobError

from pet.errors import PetError, UserError, first_line
from pet.runs.attempts import record_failure
from pet.runs.locks import Busy
from pet.runs.queue import TICKET, Queue, Ticket, read_ticket, write_ticket
from pet.study.comparison import compare
from pet.study.renderers import write_report
from pet.sweep.jobs import Job
from pet.sweep.runner import Watcher, error_of
from pet.system.signals import Interrupted, interruptible
from pet.terminal.console import err

_LARGEST_ARRAY = 1000  # This is Slurm's default.
# A file that a node has written can take a while to show on the login node.
_SECONDS_FOR_FILES = 15


class Cluster:
    def __init__(self, launcher: Any) -> None:
        self._launcher = launcher
        # `isinstance` can fail here, because Hydra's plugin scan runs the launcher's module again.
        self._is_slurm = type(launcher).__name__ == "SlurmLauncher"
        self._queue = Queue()

    @property
    def gpus(self) -> int:
        """Return the number of GPUs that each job asks for."""
        params = self._launcher.params
        asked = {key: value for key, value in params.items() if value is not None} | _additional(params)
        if gres := re.search(r"\bgpu\b[^,]*", str(asked.get("gres", ""))):
            asked["gpus_per_node"] = gres[0]
        times = {"gpus": 1, "gpus_per_node": params["nodes"]}
        times["gpus_per_task"] = params["nodes"] * params["tasks_per_node"]
        # Each may name a kind of GPU before the count.
        counts = {key: str(asked[key]).rpartition(":")[2] for key in times if key in asked}
        return max((times[key] * (int(n) if n.isdigit() else 1) for key, n in counts.items()), default=0)

    def run(self, jobs: Iterable[Job], watcher: Watcher) -> None:
        if not (jobs := list(jobs)):
            return
        sent: list[tuple[Job, submitit.Job[Any]]] = []
        try:
            self._submit(jobs, watcher.beginning(jobs), sent)
            gone: dict[str, float] = {}
            while sent:
                time.sleep(0.5)
                for job, remote in [pair for pair in sent if self._has_ended(pair[1], gone)]:
                    sent.remove((job, remote))
                    _drop_ticket(job.folder, remote.job_id)
                    watcher.ended(job, _error_of(remote), None)
        except KeyboardInterrupt:
            if not self._is_slurm:
                for _, remote in sent:
                    with suppress(ProcessLookupError):  # A local job's number is its process id.
                        os.kill(int(remote.job_id), signal.SIGTERM)
            elif sent:
                with suppress(OSError):  # After a logout there is no terminal.
                    err.print(f"Slurm's jobs run on. To have them save and stop: scancel {_arrays(sent)}")
            raise

    def _submit(self, jobs: list[Job], first: int, sent: list[tuple[Job, submitit.Job[Any]]]) -> None:
        executor, state = self._executor(), Singleton.get_state()
        calls = [OnNode(self._launcher, state, job, number) for number, job in enumerate(jobs, first)]
        for start in range(0, len(calls), _LARGEST_ARRAY):
            array = calls[start : start + _LARGEST_ARRAY]
            try:
                remotes = executor.submit_array(array)
            except FailedJobError as error:
                message = f"Slurm refused the jobs ({first_line(error)}). Check the hydra.launcher keys."
                raise UserError(message) from error
            for call, remote in zip(array, remotes, strict=True):
                sent.append((call.job, remote))
                if self._is_slurm:
                    write_ticket(call.job.folder, Ticket(remote.job_id, str(_log(remote))))
        self._queue = Queue()  # The last answer from squeue lacks the new jobs.
        if self._is_slurm:
            err.print(f"Slurm has them as {_arrays(sent)}. They outlive this command, which waits for them.")

    def _executor(self) -> submitit.Executor:
        """Build the executor from the launcher's keys, as the launcher itself would."""
        params, kind = with_gpus_by_node(self._launcher.params), "slurm" if self._is_slurm else "local"
        folder = Path(params.pop("submitit_folder")).expanduser()
        retries = {f"{kind}_max_num_timeout": params.pop("max_num_timeout")} if self._is_slurm else {}
        try:
            executor = submitit.AutoExecutor(folder, kind, **retries)
        except RuntimeError as error:
            message = "This machine has no Slurm (srun). Run the command on a login node, or use jobs=N here."
            raise UserError(message) from error
        shared = {field.name for field in fields(BaseQueueConf)}
        executor.update_parameters(**{k if k in shared else f"{kind}_{k}": v for k, v in params.items()})
        return executor

    def _has_ended(self, remote: submitit.Job[Any], gone: dict[str, float]) -> bool:
        if not self._is_slurm:
            return remote.done()
        if remote.task(0).paths.result_pickle.exists():
            return True
        if self._queue.has(remote.job_id):
            return False
        return time.monotonic() - gone.setdefault(remote.job_id, time.monotonic()) > _SECONDS_FOR_FILES


@dataclass
class OnNode:
    """This runs one job on a node. It leaves nothing to the login node, whose user may have logged out."""

    launcher: Any
    state: Mapping[Any, Any]  # This is the state of Hydra's singletons.
    job: Job
    number: int

    def __call__(self) -> PetError | None:
        job, config, env = self.job, self.job.request.config, submitit.JobEnvironment()
        if env.num_tasks > 1:
            submitit.helpers.TorchDistributedEnvironment().export(False, overwrite=True)
        overrides = list(job.request.command.overrides)
        if config.hardware.precision == "auto":  # The login node has named the run's folder by it.
            overrides.append(f"hardware.precision={job.hardware.precision}")
        try:
            with interruptible():
                ending = self.launcher(overrides, "hydra.sweep.dir", self.number, env.job_id, self.state)
        except Interrupted as interrupt:
            raise SystemExit(128 + interrupt.number) from None
        if error := error_of(ending):
            err.print(f"Error: {error}")
        if env.global_rank == 0 and not isinstance(error, Busy):
            if error:
                record_failure(job.folder, config, job.planned, error)
            if _drop_ticket(job.folder, env.job_id):
                self._report_if_last()
        return error

    def checkpoint(self) -> submitit.helpers.DelayedSubmission:
        """Return what submitit requeues. The run has already saved its own checkpoint."""
        return submitit.helpers.DelayedSubmission(self)

    def _report_if_last(self) -> None:
        study, config, queue = self.job.folder.parent, self.job.request.config, Queue()
        if not any(queue.ticket(ticket.parent) for ticket in study.glob(f"*/{TICKET}")):
            with suppress(UserError):
                write_report(compare(study, config.baseline, config.margin))


def with_gpus_by_node(params: Mapping[str, Any]) -> dict[str, Any]:
    """Ask for the same GPUs by node, where several tasks of a node ask for theirs by task.

    Slurm would hide the other tasks' GPUs from each, and NCCL then fails with "invalid device ordinal".
    """
    params = dict(params)
    further = _additional(params)
    if params["tasks_per_node"] > 1 and (each := further.pop("gpus_per_task", params.get("gpus_per_task"))):
        kind, colon, count = str(each).rpartition(":")
        further["gpus_per_node"] = f"{kind}{colon}{int(count) * params['tasks_per_node']}"
        params |= {"gpus_per_task": None, "gpus_per_node": None, "additional_parameters": further}
    return params


def _additional(params: Mapping[str, Any]) -> dict[str, Any]:
    return {key.replace("-", "_"): value for key, value in params.get("additional_parameters", {}).items()}


def _drop_ticket(folder: Path, job: str) -> bool:
    if is_ours := (ticket := read_ticket(folder)) is not None and ticket.job == job:
        (folder / TICKET).unlink(missing_ok=True)
    return is_ours


def _error_of(remote: submitit.Job[Any]) -> PetError | None:
    main_task, reason = remote.task(0), "it was cancelled or killed, or its node failed"
    if main_task.paths.result_pickle.exists():
        if (failure := main_task.exception()) is None:
            return main_task.result()
        # submitit puts the job's traceback between two rules.
        reason = str(failure).rpartition("\n-----")[0].strip().rpartition("\n")[2].rstrip(".") or reason
    return PetError(f"Job {remote.job_id} ended without a result ({reason}). Its log is {_log(remote)}.")


def _log(remote: submitit.Job[Any]) -> Path:
    return remote.task(0).paths.stdout


def _arrays(sent: Iterable[tuple[Job, submitit.Job[Any]]]) -> str:
    return " ".join(dict.fromkeys(remote.job_id.partition("_")[0] for _, remote in sent))
