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
from pet.sweep.arm import Arm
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
    rows += [_plan_row(schedule, arm) for arm in schedule.arms]
    if not any(row[-1] for row in rows[1:]):
        rows[0][-1] = ""
    table(console, rows)
    done, left = schedule.done, schedule.total - schedule.done
    console.print(f"{counted(schedule.total, 'job')}: {done:,} already finished, {left:,} to run.")
    config = schedule.arms[0].first.request.config
    if any(arm.is_searching for arm in schedule.arms):
        console.print("Tuning will add trials as these end. Each stops after a third of its steps.")
    if config.max_seeds and any(arm.first.request.config.data.folds for arm in schedule.arms):
        console.print("max_seeds adds nothing under data.folds, where one fold would steer the others' runs.")
    elif config.max_seeds and left:
        console.print(f"Methods that validation can't tell apart will get up to {config.max_seeds} seeds.")


def _plan_row(schedule: Schedule, arm: Arm) -> list[str]:
    planned, lrs = arm.first.planned, [lr for lr, _ in arm.wanted or arm.asked]
    notes = ([f"{budget.share_used:,.0%} used", FIT_NOTES[budget.fit]] for budget in planned.budgets)
    return [
        arm.name,
        f"{planned.parameters['trainable']:,}",
        f"{planned.spec['train']['steps']:,}",
        " to ".join(dict.fromkeys(f"{lr:.3g}" for lr in (min(lrs), max(lrs)))),
        str(len(arm.wanted) + arm.waiting),
        str(sum(schedule.has_ended(arm.jobs[at]) for at in arm.wanted)),
        "".join(", ".join(filter(None, parts)) for parts in notes),
    ]


def what_failed(schedule: Schedule) -> str:
    lines = [f"  {job.name}: {error}\n    {job.folder}" for job, error in schedule.failures]
    if lines:
        lines.insert(0, f"{len(lines)} of {schedule.total} jobs failed. The same command tries them again.")
    lines += [
        f"No trial of {arm.name} gave a result, so its seeds did not run. "
        "If they diverged, centre the search on a lower optimizer.lr."
        for arm in schedule.without_a_learning_rate
    ]
    return "\n".join(lines)


def show_time_is_up(schedule: Schedule, time_limit: object) -> None:
    report = "No round is complete, so there is no new report"
    if any(is_complete for _, is_complete in schedule.rounds()):
        report = "The report has the complete rounds"
    stopped = f"has stopped the sweep after {schedule.done:,} of {counted(schedule.total, 'job')}"
    err.print(f"time_limit={time_limit} {stopped}. {report}. The same command goes on.", style="yellow")


def _show_rows(console: Console, schedule: Schedule) -> None:
    """Print each task's rows, columns and classes once, though several models may have the same rows."""
    shown = set()
    for line, planned in {_rows(arm.first.planned): arm.first.planned for arm in schedule.arms}.items():
        console.print(line)
        if (key := repr([planned.task, planned.classes, planned.columns])) not in shown:
            shown.add(key)
            for columns in planned.columns:
                console.print(f"Read as {columns}.")
            if planned.classes:
                console.print()
            show_classes(console, planned)


def _show_warnings(plans: Sequence[Result]) -> None:
    """Print each warning once, with the names of its tasks unless it holds for all of them."""
    every_task, tasks_of = {planned.task for planned in plans}, defaultdict(set)
    for planned in plans:
        for warning in planned.warnings:
            tasks_of[warning].add(planned.task)
    for warning, tasks in tasks_of.items():
        prefix = "" if tasks == every_task else f"{', '.join(sorted(tasks))}: "
        err.print(prefix + warning, style="yellow")


def _rows(planned: Result) -> str:
    by_role: Counter[str] = Counter()
    for split, count in planned.rows.items():
        by_role[role_of(split)] += count
    rows = ", ".join(f"{count:,} {role}" for role, count in by_role.items())
    truncated = sum(planned.truncated.values())
    fold = f", fold {planned.fold}" if planned.fold is not None else ""
    return f"{planned.task} with {Path(planned.model).name}{fold}: {rows} rows; {truncated:,} truncated."


def show_fetched(jobs: Sequence[Job]) -> None:
    models, datasets = [job.sources[0] for job in jobs], [job.sources[1] for job in jobs]
    for line in dict.fromkeys([*models, *datasets]):
        out.print(line)
    out.print(f"Ready for {counted(len(jobs), 'job')} without a network, on machines that see these folders.")


class Progress:
    def __init__(self, schedule: Schedule, side_by_side: int) -> None:
        self._schedule = schedule
        self._side_by_side = side_by_side
        self._running: set[Path] = set()
        self._waiting_for = 0
        # These are the seconds per unit of work that jobs took, under each of their `_pace_keys`.
        self._paces: dict[tuple[str, ...], list[float]] = defaultdict(list)

    def beginning(self, jobs: Sequence[Job]) -> int:
        schedule, total = self._schedule, self._schedule.total
        before = schedule.done + len(self._running)
        self._running |= {job.folder for job in jobs}
        if len(jobs) > 1:
            err.print(f"Launching jobs {before + 1} to {before + len(jobs)} of {total}.", style="bold")
            return before
        later = [*schedule.to_run, *(arm.first for arm in schedule.arms for _ in range(arm.waiting))]
        seconds = sum(map(self._seconds, later)) / min(self._side_by_side, len(later)) if self._paces else 0
        bound = "at least" if schedule.may_grow else "about"
        left = f", {bound} {duration(seconds)} left" if seconds else ""
        err.print(Text.assemble((f"Job {before + 1:,} of {total:,}", "bold"), f"{left}: {jobs[0].name}"))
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
            if seconds and not result.resumes:
                for key in _pace_keys(job):
                    self._paces[key].append(seconds / _work(job))

    def waiting(self, count: int) -> None:
        if count != self._waiting_for:
            err.print(f"Waiting for {counted(count, 'job')} that another process or Slurm has.")
        self._waiting_for = count

    def _seconds(self, job: Job) -> float:
        return _work(job) * fmean(next(self._paces[key] for key in _pace_keys(job) if key in self._paces))


def _validation(job: Job, result: Result) -> str:
    if result.finished:
        return f"validation {result.metric} {result.metrics['validation'][result.metric]:.4f}"
    metric = job.planned.watched
    last = [line for line in read_history(job.folder) if f"validation/{metric}" in line][-1]
    return f"validation {metric} {last[f'validation/{metric}']:.4f} after step {last['step']:,}"


def _pace_keys(job: Job) -> list[tuple[str, ...]]:
    model, method, task = job.planned.model, job.planned.method, job.planned.task
    return [(model, method, task), (model, method), (model,), ()]


def _work(job: Job) -> float:
    planned, train = job.planned, job.planned.spec["train"]
    # To score a row takes about a third of what it takes to train on it, and a job may do nothing else.
    scored = sum(rows for name, rows in planned.rows.items() if role_of(name) != "train") / 3
    length = fmean(each["mean"] for each in planned.lengths.values())
    steps = train.get("cut", train["steps"])
    return (steps * train["batch_size"] + scored) * length * planned.parameters["backbone"]
