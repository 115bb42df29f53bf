"""Which jobs a sweep has, as far as that is known: under `tune`, it depends on how the trials end."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from pet.errors import Diverged, PetError, UserError
from pet.study.comparison import without_repeats
from pet.study.records import Record, read_records
from pet.study.settings import row_key
from pet.sweep.jobs import Job, checked
from pet.sweep.tuning import TRIAL_SEED, search


@dataclass
class Arm:
    """The jobs of one setting, which a report will show as one row."""

    first: Job
    seeds: set[int] = field(default_factory=set)  # That were asked for.
    jobs: dict[tuple[float, int], Job] = field(
        default_factory=dict
    )  # All that are checked, by rate and seed.
    wanted: list[tuple[float, int]] = field(default_factory=list)
    waiting: int = 0  # Jobs whose rate is not known yet.
    winner: float | None = None

    @property
    def tune(self) -> int | None:
        return self.first.request.config.tune


class Schedule:
    def __init__(self, asked: Sequence[Job]) -> None:
        self.errors: dict[Path, PetError | None] = {}  # Of each job that this sweep has run.
        arms: dict[tuple[Path, str], Arm] = {}
        for job in asked:
            outline = job.outline
            arm = arms.setdefault((job.folder.parent, row_key(outline)), Arm(job))
            if job.request.config.tune != arm.tune or (arm.tune and outline.lr != arm.first.outline.lr):
                raise UserError(
                    "With tune, a sweep takes one value of tune and of optimizer.lr. Drop the others."
                )
            arm.seeds.add(outline.seed)
            # Two requests can be one run, as are two budgets for a method that has no size to set.
            arm.jobs.setdefault((outline.lr, outline.seed), job)
            arm.wanted = list(arm.jobs)
        self.arms = list(arms.values())
        self.update()

    @property
    def jobs(self) -> list[Job]:
        """Seed by seed, so that a sweep cut short has every method, and a busy hour slows them all alike."""
        jobs = [arm.jobs[key] for arm in self.arms for key in arm.wanted]
        return sorted(jobs, key=lambda job: job.request.config.seed)

    @property
    def total(self) -> int:
        return sum(len(arm.wanted) + arm.waiting for arm in self.arms)

    @property
    def to_run(self) -> list[Job]:
        return [job for job in self.jobs if not self.has_ended(job)]

    @property
    def failures(self) -> list[tuple[Job, PetError]]:
        """A trial that diverged has only lost, unless no rate did better."""
        failures = []
        for arm in self.arms:
            for lr, seed in arm.wanted:
                job = arm.jobs[lr, seed]
                earlier = PetError("It diverged at an earlier attempt.") if job.diverged else None
                error = self.errors.get(job.folder, earlier)
                if error and not (
                    arm.winner not in (None, lr) and (error is earlier or isinstance(error, Diverged))
                ):
                    failures.append((job, error))
        return failures

    def has_ended(self, job: Job) -> bool:
        """A failed job is tried again, except a trial that diverged, which is a result."""
        is_trial = bool(job.request.config.tune) and job.request.config.seed == TRIAL_SEED
        return job.finished or job.folder in self.errors or (is_trial and job.diverged)

    def update(self) -> None:
        """Take in the trials that have ended, and check the jobs that follow from them."""
        tuned = [arm for arm in self.arms if arm.tune]
        runs: dict[tuple[Path, str], list[Record]] = defaultdict(list)
        for study in {arm.first.folder.parent for arm in tuned}:
            for run in without_repeats(*read_records(study)):
                runs[study, row_key(run.result)].append(run)
        while True:
            for arm in tuned:
                self._search(arm, runs[arm.first.folder.parent, row_key(arm.first.outline)])
            if not (new := [(arm, key) for arm in tuned for key in arm.wanted if key not in arm.jobs]):
                return
            for (arm, key), job in zip(
                new, checked([arm.first.request.at(*key) for arm, key in new]), strict=True
            ):
                arm.jobs[key] = job

    def _search(self, arm: Arm, runs: Sequence[Record]) -> None:
        assert arm.tune
        found = search(arm.first.outline.lr, arm.tune, partial(self._trial_has_ended, arm), runs)
        others = sorted(arm.seeds - {TRIAL_SEED})
        arm.winner, arm.waiting = found.winner, 0 if found.is_over else len(others)
        arm.wanted = [(lr, TRIAL_SEED) for lr in found.rates]
        if found.winner is not None:
            arm.wanted += [
                (found.winner, s) for s in sorted(arm.seeds) if (found.winner, s) not in arm.wanted
            ]

    def _trial_has_ended(self, arm: Arm, lr: float) -> bool:
        return (job := arm.jobs.get((lr, TRIAL_SEED))) is not None and self.has_ended(job)
