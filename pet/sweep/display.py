"""What a sweep prints: its plan, and a line as each job begins and ends."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from rich.console import Console
from rich.text import Text

from pet.data.dataset import role_of
from pet.errors import PetError
from pet.formatting.wording import counted, duration
from pet.runs.folder import read_history
from pet.runs.locks import Busy
from pet.runs.result import Result, read_result
from pet.sweep.jobs import Job
from pet.sweep.schedule import Schedule
from pet.terminal.console import err, out, table
from pet.terminal.rows import show_classes
from pet.terminal.settings import FIT_NOTES


def show_plan(console: Console, schedule: Schedule) -> None:
    _show_rows(console, schedule)
    _show_warnings([arm.first.planned for arm in schedule.arms])
    for hardware in dict.fromkeys(str(arm.first.hardware) for arm in schedule.arms):
        console.print(f"Each job runs on {hardware}.")
    rows = [["setting", "trainable", "steps", "learning rate", "jobs", "finished", "budget"]]
    for arm in schedule.arms:
        planned = arm.first.planned
        budgets = [
            f"{b.share_used:,.0%} used{FIT_NOTES[b.fit] and ', '}{FIT_NOTES[b.fit]}" for b in planned.budgets
        ]
        rates = sorted({lr for lr, _ in arm.wanted or arm.asked})
        rows.append(
            [
                arm.name,
                f"{planned.parameters['trainable']:,}",
                f"{planned.spec['train']['steps']:,}",
                " to ".join(dict.fromkeys(f"{lr:.3g}" for lr in (rates[0], rates[-1]))),
                str(len(arm.wanted) + arm.waiting),
                str(sum(schedule.has_ended(arm.jobs[at]) for at in arm.wanted)),
                "".join(budgets),
            ]
        )
    if not any(row[-1] for row in rows[1:]):
        rows[0][-1] = ""
    table(console, rows)
    done = len(schedule.jobs) - len(schedule.to_run)
    left = schedule.total - done
    console.print(f"{counted(schedule.total, 'job')}: {done:,} already finished, {left:,} to run.")
    config = schedule.arms[0].first.request.config
    if any(arm.is_searching for arm in schedule.arms):
        console.print("Tuning will add trials as these end. Each stops after a third of its steps.")
    if config.max_seeds and any(arm.first.request.config.data.folds for arm in schedule.arms):
        console.print("max_seeds adds nothing under data.folds, where one fold would steer the others' runs.")
    elif config.max_seeds and left:
        console.print(f"Methods that validation can't tell apart will get up to {config.max_seeds} seeds.")


def what_failed(schedule: Schedule) -> str:
    lines = [f"  {job.name}: {error}\n    {job.folder}" for job, error in schedule.failures]
    if lines:
        lines.insert(0, f"{len(lines)} of {schedule.total} jobs failed. The same command tries them again.")
    lines += [
        f"No trial of {arm.name} gave a result, so its seeds did "
        "not run. If they diverged, centre the search on a lower optimizer.lr."
        for arm in schedule.without_a_rate
    ]
    return "\n".join(lines)


def show_time_is_up(schedule: Schedule, time_limit: object) -> None:
    done = sum(is_complete for _, is_complete in schedule.rounds())
    report = (
        "The report has the complete rounds" if done else "No round is complete, so there is no new report"
    )
    err.print(
        f"time_limit={time_limit} has stopped the sweep after {len(schedule.jobs) - len(schedule.to_run):,} "
        f"of {counted(schedule.total, 'job')}. {report}. The same command goes on.",
        style="yellow",
    )


def _show_rows(console: Console, schedule: Schedule) -> None:
    """Each thing once, though several models may have the same rows."""
    shown = set()
    for line, job in {_rows(arm.first): arm.first for arm in schedule.arms}.items():
        console.print(line)
        planned = job.planned
        if (key := repr([planned.task, planned.classes, planned.columns])) not in shown:
            shown.add(key)
            for columns in planned.columns:
                console.print(f"Read as {columns}.")
            if planned.classes:
                console.print()
            show_classes(console, planned)


def _show_warnings(plans: Sequence[Result]) -> None:
    """Each once, with its tasks unless it holds for all."""
    every_task, tasks_of = {planned.task for planned in plans}, defaultdict(set)
    for planned in plans:
        for warning in planned.warnings:
            tasks_of[warning].add(planned.task)
    for warning, tasks in tasks_of.items():
        err.print(
            warning if tasks == every_task else f"{', '.join(sorted(tasks))}: {warning}", style="yellow"
        )


def _rows(job: Job) -> str:
    planned = job.planned
    by_role: Counter[str] = Counter()
    for split, count in planned.rows.items():
        by_role[role_of(split)] += count
    rows = ", ".join(f"{count:,} {role}" for role, count in by_role.items())
    truncated = sum(planned.truncated.values())
    fold = f", fold {planned.fold}" if planned.fold is not None else ""
    return f"{planned.task} with {Path(planned.model).name}{fold}: {rows} rows; {truncated:,} truncated."


def show_fetched(jobs: Sequence[Job]) -> None:
    for line in dict.fromkeys(
        source for sources in zip(*(job.sources for job in jobs), strict=True) for source in sources
    ):
        out.print(line)
    out.print(f"Ready for {counted(len(jobs), 'job')} without a network, on machines that see these folders.")


class Progress:
    def __init__(self, schedule: Schedule, side_by_side: int) -> None:
        self._schedule = schedule
        self._side_by_side = side_by_side
        self._running: set[Path] = set()
        self._waiting_for = 0
        # The seconds that jobs took for each unit of work, under each of their likenesses.
        self._paces: dict[tuple[str, ...], list[float]] = defaultdict(list)

    def beginning(self, jobs: Sequence[Job]) -> int:
        """Returns the number of the first, from 0."""
        schedule = self._schedule
        to_run = schedule.to_run
        before = len(schedule.jobs) - len(to_run) + len(self._running)
        self._running |= {job.folder for job in jobs}
        if len(jobs) > 1:
            err.print(
                f"Launching jobs {before + 1} to {before + len(jobs)} of {schedule.total}.", style="bold"
            )
            return before
        later = [*to_run, *(arm.first for arm in schedule.arms for _ in range(arm.waiting))]
        seconds = sum(map(self._seconds, later)) / min(self._side_by_side, len(later)) if self._paces else 0
        left = f", about {duration(seconds)} left" if seconds else ""
        err.print(
            Text.assemble((f"Job {before + 1:,} of {schedule.total:,}", "bold"), f"{left}: {jobs[0].name}")
        )
        return before

    def ended(self, job: Job, error: PetError | None, seconds: float | None) -> None:
        self._running.discard(job.folder)
        name = "" if seconds and self._side_by_side == 1 else f"{job.name}: "
        if isinstance(error, Busy):
            err.print(f"  {name}left to another process, which has it.")
        elif error:
            err.print(f"  {name}failed. {error}", style="red")
        elif result := read_result(job.folder):
            took = f", in {duration(seconds)}" if seconds else ""
            err.print(f"  {name}{_validation(job, result)}{took}")
            for key in _likenesses(job) if seconds and not result.resumes else []:
                self._paces[key].append((seconds or 0) / _work(job))

    def waiting(self, count: int) -> None:
        if count != self._waiting_for:
            err.print(f"Waiting for {counted(count, 'job')} that another process or Slurm has.")
        self._waiting_for = count

    def _seconds(self, job: Job) -> float:
        return _work(job) * fmean(next(self._paces[key] for key in _likenesses(job) if key in self._paces))


def _validation(job: Job, result: Result) -> str:
    if result.status == "finished":
        return f"validation {result.metric} {result.metrics['validation'][result.metric]:.4f}"
    metric = job.planned.watched
    last = [line for line in read_history(job.folder) if f"validation/{metric}" in line][-1]
    return f"validation {metric} {last[f'validation/{metric}']:.4f} after step {last['step']:,}"


def _likenesses(job: Job) -> list[tuple[str, ...]]:
    model, method, task = job.planned.model, job.planned.method, job.planned.task
    return [(model, method, task), (model, method), (model,), ()]


def _work(job: Job) -> float:
    planned, train = job.planned, job.planned.spec["train"]
    # To score a row takes about a third of what it takes to train on it, and a job may do nothing else.
    scored = sum(rows for name, rows in planned.rows.items() if role_of(name) != "train") / 3
    length = fmean(each["mean"] for each in planned.lengths.values())
    steps = train.get("cut", train["steps"])
    return (steps * train["batch_size"] + scored) * length * planned.parameters["backbone"]
