"""Which jobs a sweep has so far. Under `tune` and `max_seeds`, later ones follow from earlier ones."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from pet.errors import Diverged, PetError, UserError
from pet.job.completion import result_fingerprint
from pet.job.launch import CHANGED
from pet.runs.locks import is_claimed
from pet.runs.queue import Queue
from pet.runs.result import Repeat, read_result
from pet.study.comparison import without_repeats
from pet.study.records import RunRecord, read_records
from pet.study.result_row import ResultRow
from pet.study.settings import row_key, table_key
from pet.sweep.arm import Arm, Place
from pet.sweep.jobs import Job, checked
from pet.sweep.seeds import further_seeds
from pet.sweep.tuning import Trial, TrialScore, has_broken_down, search, trial_score_of, with_fallbacks


class Schedule:
    def __init__(self, asked: Sequence[Job]) -> None:
        self.errors: dict[Path, PetError | None] = {}  # Each job that this sweep has run is here.
        self._queue = Queue()
        arms: dict[tuple[Path, str], Arm] = {}
        for job in asked:
            planned = job.planned
            arm = arms.setdefault((job.folder.parent, row_key(planned)), Arm(job))
            if arm.tune and planned.lr != arm.first.planned.lr:
                raise UserError("With tune, optimizer.lr is the centre of the search. Give only one value.")
            # Two requests can be one run, as are two budgets for a method that has no size to set.
            arm.jobs.setdefault((planned.lr, planned.repeat), job)
            arm.asked = list(arm.jobs)
        self.arms = list(arms.values())
        tables = defaultdict(list)
        for arm in self.arms:
            tables[arm.first.folder.parent, table_key(arm.first.planned)].append(arm)
        self._tables = list(tables.values())
        self.update()

    @property
    def jobs(self) -> list[Job]:
        """Return the jobs seed by seed, so a sweep cut short has every method, and load slows all alike."""

        def turn(job: Job) -> tuple[int, ...]:
            config = job.request.config
            return not config.is_trial, config.seed, config.data.fold or 0

        return sorted((arm.jobs[at] for arm in self.arms for at in arm.wanted if at in arm.jobs), key=turn)

    @property
    def total(self) -> int:
        return sum(len(arm.wanted) + arm.waiting for arm in self.arms)

    @property
    def may_grow(self) -> bool:
        """Return whether trials or further seeds may still be added to the total."""
        return any(arm.is_searching or arm.first.request.config.max_seeds for arm in self.arms)

    @property
    def to_run(self) -> list[Job]:
        return [job for job in self.jobs if not self.has_ended(job)]

    @property
    def done(self) -> int:
        return sum(map(self.has_ended, self.jobs))

    @property
    def failures(self) -> list[tuple[Job, PetError]]:
        """Return the failed jobs with their errors, without those whose learning rate has only lost."""
        losing = {arm.jobs[at].folder for arm in self.arms for at in arm.jobs if arm.loses_by_diverging(at)}
        return [
            (job, error)
            for job in self.jobs
            if (error := self.errors.get(job.folder))
            and not (job.folder in losing and isinstance(error, Diverged))
        ]

    @property
    def without_a_learning_rate(self) -> list[Arm]:
        """Return the arms whose search has ended with no trial to choose."""
        return [arm for arm in self.arms if not arm.is_searching and not all(arm.seed_lrs.values())]

    def rounds(self) -> list[tuple[list[Path], bool]]:
        """Return the folders of each table's jobs of one seed and fold, and whether all have ended."""
        rounds: dict[tuple[int, Repeat], list[Job]] = defaultdict(list)
        for number, table in enumerate(self._tables):
            for arm in table:
                for at in arm.jobs.keys() & arm.wanted:
                    if not arm.jobs[at].request.config.is_trial:
                        rounds[number, at[1]].append(arm.jobs[at])
        return [([job.folder for job in jobs], all(map(self.has_ended, jobs))) for jobs in rounds.values()]

    def has_ended(self, job: Job) -> bool:
        return job.had_ended or job.folder in self.errors

    def is_free(self, job: Job) -> bool:
        """Return whether no other process has the job, or has had it since it was checked."""
        return not (self._is_taken(job) or _has_changed(job))

    def catch_up(self) -> list[Job]:
        """Check again the jobs that other processes have released, and return those that they ended."""
        changed = [job for job in self.to_run if not self._is_taken(job) and _has_changed(job)]
        requests = [replace(j.request, result_to_replace=result_fingerprint(j.earlier)) for j in changed]
        again = dict(zip((job.folder for job in changed), checked(requests), strict=True)) if changed else {}
        for arm in self.arms:
            arm.jobs = {at: again.get(job.folder, job) for at, job in arm.jobs.items()}
        return [job for job in again.values() if job.had_ended]

    def _is_taken(self, job: Job) -> bool:
        return is_claimed(job.folder) or self._queue.ticket(job.folder) is not None

    def update(self) -> None:
        """Take in the jobs that have ended, and check those that follow from them."""
        runs = self._runs() if any(arm.first.request.config.max_seeds for arm in self.arms) else {}
        while True:
            for table in self._tables:
                self._plan(table, runs)
            if not (new := [(arm, at) for arm in self.arms for at in arm.wanted if at not in arm.jobs]):
                return
            jobs = checked([arm.first.request.at(*at) for arm, at in new])
            for (arm, at), job in zip(new, jobs, strict=True):
                if job.planned.spec["data"]["rows"] != arm.first.planned.spec["data"]["rows"]:
                    raise UserError(CHANGED)
                arm.jobs[at] = job

    def _runs(self) -> dict[Arm, list[RunRecord]]:
        """Return all the study's runs of each arm's setting, so that the sweep sees what the report will."""
        by_row = defaultdict(list)
        for study in {arm.first.folder.parent for arm in self.arms}:
            for run in without_repeats(*read_records(study)):
                by_row[study, row_key(run.result)].append(run)
        return {arm: by_row[arm.first.folder.parent, row_key(arm.first.planned)] for arm in self.arms}

    def _plan(self, table: Sequence[Arm], runs: Mapping[Arm, list[RunRecord]]) -> None:
        """Decide which jobs a table needs: its searches first, then the given seeds, then further ones."""
        for arm in table:
            self._search(arm)
        is_searching = any(arm.is_searching for arm in table)
        for arm in table:
            arm.waiting = len(arm.asked) if is_searching else 0
            arm.wanted += [] if is_searching else arm.given
        config = table[0].first.request.config
        has_ended = not is_searching and all(self._ended(arm, at) for arm in table for at in arm.given)
        if has_ended and config.max_seeds and not config.data.folds:
            rows = {arm: ResultRow(arm.name, runs[arm]) for arm in table}
            lrs = {arm: row.lr for arm, row in rows.items() if row.lr is not None}
            further = further_seeds(
                {arm: {repeat.seed: run for repeat, run in rows[arm].runs.items()} for arm in lrs},
                sorted({repeat.seed for arm in table for _, repeat in arm.asked}),
                config.max_seeds,
                config.margin,
                lambda arm, seed: self._ended(arm, (lrs[arm], Repeat(seed))),
            )
            for arm, seeds in further.items():
                arm.wanted += [(lrs[arm], Repeat(seed)) for seed in seeds]

    def _search(self, arm: Arm) -> None:
        """Advance the arm's searches. Each fold has its own, which sees none of that fold's test rows."""
        arm.wanted = []
        for fold in dict.fromkeys(repeat.fold for _, repeat in arm.asked) if arm.tune else []:
            found = search(arm.first.planned.lr, arm.tune or 0, partial(self._trial_score, arm, fold))
            arm.searches[fold] = found
            arm.wanted += [(each.lr, Repeat(each.seed, fold)) for each in found.trials]
            arm.seed_lrs[fold] = [] if found.winner is None else self._seed_lrs(arm, fold, found.winner)

    def _seed_lrs(self, arm: Arm, fold: int | None, winner: float) -> list[float]:
        """Add fallbacks only if a trial has learnt at the winner. Otherwise a lower rate is no remedy."""
        trials = arm.searches[fold].trials
        scores = (self._trial_score(arm, fold, trial) for trial in trials if trial.lr == winner)
        if not any(score and score.is_sound for score in scores):
            return [winner]
        return with_fallbacks(winner, [trial.lr for trial in trials], partial(self._breaks_down, arm, fold))

    def _breaks_down(self, arm: Arm, fold: int | None, lr: float) -> bool:
        """Return whether any of the given seeds has broken down at this learning rate."""
        places = [(lr, repeat) for _, repeat in arm.asked if repeat.fold == fold]
        for at in places:
            if at not in arm.broken_down and self._ended(arm, at):
                arm.broken_down[at] = has_broken_down(arm.jobs[at].folder)
        return any(map(arm.broken_down.get, places))

    def _trial_score(self, arm: Arm, fold: int | None, trial: Trial) -> TrialScore | None:
        """Return the trial's score, or None until it has ended."""
        at = trial.lr, Repeat(trial.seed, fold)
        if at not in arm.trial_scores and self._ended(arm, at):
            arm.trial_scores[at] = trial_score_of(arm.jobs[at].folder)
        return arm.trial_scores.get(at)

    def _ended(self, arm: Arm, at: Place) -> bool:
        return at in arm.jobs and self.has_ended(arm.jobs[at])


def _has_changed(job: Job) -> bool:
    return read_result(job.folder) != job.earlier
