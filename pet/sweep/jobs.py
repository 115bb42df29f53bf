"""Checking a sweep's jobs before any of them trains. That also downloads and tokenises what they need."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from pet.config.schema import TRIAL_SEEDS
from pet.data.cache import key_of_call
from pet.errors import PetError
from pet.hardware.devices import Hardware, assume_hardware
from pet.job.completion import completion
from pet.job.plan import Memo, plan_job
from pet.runs.result import Result, read_result
from pet.sweep.requests import Request, blaming
from pet.system.logs import job_log, log, quiet
from pet.system.processes import Crashed, isolated
from pet.terminal.console import MessageHandler


@dataclass(frozen=True)
class Job:
    request: Request
    folder: Path
    planned: Result
    hardware: Hardware
    sources: tuple[str, str]  # These say where its model and its rows are.
    earlier: Result | None  # This was the run's result when the job was checked.
    had_ended: bool  # If so, there was nothing to do for it then.

    @property
    def name(self) -> str:
        config = self.request.config
        if not config.is_trial:
            return self.request.name()
        which = "trial" if config.seed == TRIAL_SEEDS[0] else "second trial"
        return f"{self.request.name('seed')}, {which}"


def checked(requests: Sequence[Request]) -> list[Job]:
    """Check the requests in another process, so that this one never loads torch or holds a GPU."""
    try:
        return isolated(partial(_check, requests))
    except Crashed as crash:
        raise PetError(f"Checking the jobs failed. {crash}") from None


def _check(requests: Sequence[Request]) -> list[Job]:
    from pet.job.preparation import prepare
    from pet.job.result import heading

    jobs, memo = [], Memo()
    prepared: dict[str, Result] = {}
    with job_log(MessageHandler(once=True)), quiet("transformers"):
        for request in requests:
            with blaming(request.name()):
                config, gpus = request.config, request.cluster_gpus
                hardware = None if gpus is None else assume_hardware(config, gpus)
                plan = plan_job(config, request.arguments, memo, hardware)
                # Neither the seed nor the learning rates can make a job unfit for its model.
                optimizer = replace(config.optimizer, lr=1.0, head_lr=None)
                key = key_of_call(prepare, replace(config, seed=0, optimizer=optimizer))
                if key not in prepared:
                    preparation = prepare(plan)
                    prepared[key] = preparation.planned
                    if preparation.shortage:
                        log.warning(f"{request.name()}: {preparation.shortage.message}")
                model, planned = plan.model.pretrained, prepared[key].changed(**heading(plan))
                sources = f"{model.name}: {model.folder}", f"{config.task.name}: {plan.dataset.source}"
                earlier = read_result(plan.folder)
                had_ended = completion(plan, request.result_to_replace).is_complete
                jobs.append(Job(request, plan.folder, planned, plan.hardware, sources, earlier, had_ended))
    return jobs
