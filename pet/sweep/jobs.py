"""Checking a sweep's jobs before any of them trains. That also downloads and tokenises what they need."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from pet.config.schema import TRIAL_SEEDS
from pet.config.typed import as_plain
from pet.errors import PetError
from pet.hardware.devices import Hardware, assume_hardware
from pet.job.plan import Memo, Plan, plan_job
from pet.runs.result import Result, read_result
from pet.study.records import Stored
from pet.sweep.requests import Request, blaming
from pet.system.files import fingerprint
from pet.system.logs import job_log, log, quiet
from pet.system.processes import Crashed, isolated
from pet.terminal.console import MessageHandler


@dataclass(frozen=True)
class Job:
    request: Request
    folder: Path
    planned: Result
    hardware: Hardware
    sources: tuple[str, ...]  # Where its model and its rows are.
    earlier: Result | None  # The run's result when the job was checked.
    finished: bool  # Already, and with all that the job asks for.

    @property
    def name(self) -> str:
        config = self.request.config
        if not config.is_trial:
            return self.request.name()
        which = "trial" if config.seed == TRIAL_SEEDS[0] else "second trial"
        return f"{self.request.name('seed')}, {which}"

    @property
    def had_ended(self) -> bool:
        """When it was checked. A failed job is tried again, except a trial that diverged, which has lost."""
        earlier = self.earlier if self.earlier and not self.request.config.force else {}
        has_lost = self.request.config.is_trial and bool(earlier.get("diverged"))
        return self.finished or has_lost or earlier.get("status") == "stopped"

    @property
    def outline(self) -> Stored:
        """As a report will see it."""
        return Stored.model_validate(self.planned | {"status": "finished"})


def checked(requests: Sequence[Request]) -> list[Job]:
    """In another process, so that this one never loads torch or holds a GPU."""
    try:
        return isolated(partial(_check, requests))
    except Crashed as crash:
        raise PetError(f"Checking the jobs failed. {crash}") from None


def _check(requests: Sequence[Request]) -> list[Job]:
    from pet.job.preparation import Preparation

    jobs, memo = [], Memo()
    prepared: dict[str, Result] = {}
    with job_log(MessageHandler(once=True)), quiet("transformers"):
        for request in requests:
            with blaming(request.name()):
                config = request.config
                assumed = (
                    None if request.cluster_gpus is None else assume_hardware(config, request.cluster_gpus)
                )
                plan = plan_job(config, request.arguments, memo, assumed)
                # Neither the seed nor the rates can make a job unfit for its model.
                running = [as_plain(config.hardware), config.train.activation_checkpointing]
                if plan.hardware.sharded or plan.hardware.staged:
                    running += [config.train.micro_batch_size, config.optimizer.name]
                alike = {"seed": 0, "optimizer": 0, "train": plan.spec["train"] | {"cut": 0}}
                key = fingerprint([plan.spec | alike, running, config.budget])
                if key not in prepared:
                    preparation = Preparation(plan)
                    prepared[key] = preparation.planned_result()
                    if preparation.shortage:
                        log.warning(f"{request.name()}: {preparation.shortage.message}")
                jobs.append(_job(request, plan, prepared[key] | plan.heading()))
    return jobs


def _job(request: Request, plan: Plan, planned: Result) -> Job:
    config, pretrained, earlier = request.config, plan.pretrained, read_result(plan.folder)
    stands = {} if config.force else earlier or {}
    finished = stands.get("status") == "finished" and not plan.lacks_outputs(stands)
    sources = f"{pretrained.name}: {pretrained.folder}", f"{config.task.name}: {plan.dataset.source}"
    return Job(request, plan.folder, planned, plan.hardware, sources, earlier, finished)
