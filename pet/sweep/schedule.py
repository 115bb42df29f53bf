"""Which jobs a sweep has, as far as that is known: under `tune`, it depends on how the trials end."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from pet.errors import Diverged, PetError, UserError
from pet.runs.locks import is_claimed
from pet.runs.queue import Queue
from pet.runs.result import finished_result, read_result
from pet.study.comparison import without_repeats
from pet.study.records import Record, Repeat, read_records
from pet.study.settings import row_key
from pet.sweep.jobs import Job, checked
from pet.sweep.tuning import TRIAL_SEED, search


@dataclass
class Arm:
    """The jobs of one setting, which a report will show as one row."""

    first: Job
    repeats: set[Repeat] = field(default_factory=set)  # The seeds and folds that were asked for.
    jobs: dict[tuple[float, Repeat], Job] = field(default_factory=dict)  # Those checked, by rate too.
    wanted: list[tuple[float, Repeat]] = field(default_factory=list)
    searching: bool = False
    winner: float | None = None

    @property
    def name(self) -> str:
        return self.first.request.name("seed", "optimizer.lr", "data.fold")

    @property
    def tune(self) -> int | None:
        return self.first.request.config.tune

    @property
    def trial(self) -> Repeat:
        """On which the rates are tried."""
        return _trial(self.first)

    @property
    def waiting(self) -> int:
        """Jobs whose rate is not known yet."""
        return len(self.repeats - {self.trial}) if self.searching else 0


class Schedule:
    def __init__(self, asked: Sequence[Job]) -> None:
        self.errors: dict[Path, PetError | None] = {}  # Of each job that this sweep has run.
        self._queue = Queue()
        arms: dict[tuple[Path, str], Arm] = {}
        for job in asked:
            outline = job.outline
            arm = arms.setdefault((job.folder.parent, row_key(outline)), Arm(job))
            if arm.tune and outline.lr != arm.first.outline.lr:
                raise UserError(
                    "With tune, optimizer.lr is the centre of the search. Give it one value, or none."
                )
            arm.repeats.add(outline.repeat)
            # Two requests can be one run, as are two budgets for a method that has no size to set.
            arm.jobs.setdefault((outline.lr, outline.repeat), job)
            arm.wanted = list(arm.jobs)
        self.arms = list(arms.values())
        self.update()

    @property
    def jobs(self) -> list[Job]:
        """Seed by seed, so that a sweep cut short has every method, and a busy hour slows them all alike."""
        jobs = [arm.jobs[key] for arm in self.arms for key in arm.wanted]
        return sorted(jobs, key=lambda job: (job.request.config.seed, job.request.config.data.fold or 0))

    @property
    def total(self) -> int:
        return sum(len(arm.wanted) + arm.waiting for arm in self.arms)

    @property
    def to_run(self) -> list[Job]:
        return [job for job in self.jobs if not self.has_ended(job)]

    @property
    def failures(self) -> list[tuple[Job, PetError]]:
        """A trial that diverged has only lost."""
        return [
            (job, error)
            for job in self.jobs
            if (error := self.errors.get(job.folder)) and not (_is_trial(job) and isinstance(error, Diverged))
        ]

    @property
    def without_a_rate(self) -> list[Arm]:
        """Those whose search has ended with no trial to choose."""
        return [arm for arm in self.arms if arm.tune and not arm.searching and arm.winner is None]

    def has_ended(self, job: Job) -> bool:
        """A failed job is tried again, except a trial that diverged, which is a result."""
        return job.finished or job.folder in self.errors or (_is_trial(job) and job.diverged)

    def is_free(self, job: Job) -> bool:
        """Whether no other process has it, or has had it since it was checked."""
        return not (self._is_taken(job) or _has_changed(job))

    def catch_up(self) -> list[Job]:
        """Look again at the jobs that other processes have let go. Returns those that they finished."""
        changed = [job for job in self.to_run if not self._is_taken(job) and _has_changed(job)]
        again = {job.folder: job for job in checked([job.request for job in changed])} if changed else {}
        for folder, job in again.items():
            if job.request.config.force and finished_result(folder):
                again[folder] = replace(job, finished=True)
        for arm in self.arms:
            arm.jobs = {key: again.get(job.folder, job) for key, job in arm.jobs.items()}
        return [job for job in again.values() if job.finished]

    def _is_taken(self, job: Job) -> bool:
        return is_claimed(job.folder) or self._queue.ticket(job.folder) is not None

    def update(self) -> None:
        """Take in the trials that have ended, and check the jobs that follow from them."""
        tuned = [arm for arm in self.arms if arm.tune]
        studies = {arm.first.folder.parent for arm in tuned}
        runs = {study: without_repeats(*read_records(study)) for study in studies}
        keys = {run: row_key(run.result) for found in runs.values() for run in found}
        while True:
            for arm in tuned:
                key, own = row_key(arm.first.outline), {job.folder for job in arm.jobs.values()}
                in_study = runs[arm.first.folder.parent]
                self._search(arm, [run for run in in_study if keys[run] == key or run.folder in own])
            if not (new := [(arm, at) for arm in tuned for at in arm.wanted if at not in arm.jobs]):
                return
            jobs = checked([arm.first.request.at(*at) for arm, at in new])
            for (arm, at), job in zip(new, jobs, strict=True):
                arm.jobs[at] = job

    def _search(self, arm: Arm, runs: Sequence[Record]) -> None:
        assert arm.tune
        found = search(arm.first.outline.lr, arm.tune, partial(self._trial_has_ended, arm), runs)
        arm.searching, arm.winner = not found.is_over, found.winner
        arm.wanted = [(lr, arm.trial) for lr in found.rates]
        if found.winner is not None:
            arm.wanted += [
                (found.winner, s) for s in sorted(arm.repeats) if (found.winner, s) not in arm.wanted
            ]

    def _trial_has_ended(self, arm: Arm, lr: float) -> bool:
        return (job := arm.jobs.get((lr, arm.trial))) is not None and self.has_ended(job)


def _has_changed(job: Job) -> bool:
    return read_result(job.folder) != job.earlier


def _trial(job: Job) -> Repeat:
    return Repeat(TRIAL_SEED, 0 if job.request.config.data.folds else None)


def _is_trial(job: Job) -> bool:
    config = job.request.config
    return bool(config.tune) and (config.seed, config.data.fold) == _trial(job)
