"""A row of a results table: one method in one setting, with its runs at every learning rate."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean, median, median_low, stdev
from typing import NamedTuple

from pet.formatting.wording import counted
from pet.runs.result import Repeat, Result
from pet.study.choice import choose
from pet.study.records import RunRecord
from pet.study.settings import Setting, grouped, setting_of


class Spread(NamedTuple):
    """This summarises a score over seeds, or over folds."""

    mean: float
    sd: float | None


@dataclass(eq=False)
class ResultRow:
    label: str
    records: list[RunRecord]  # These cover every learning rate, with failed runs and tuning trials.
    # Its table sets the rest. The 95% interval of the test score is None if it would say nothing.
    interval: tuple[float, float] | None = None
    # These are medians over the runs on the table's usual hardware, or None if there is no such run.
    seconds: float | None = None
    memory_mb: float | None = None

    @cached_property
    def trials(self) -> list[RunRecord]:
        """Return the runs of `tune`. They have seeds of their own, so that their luck lifts no mean."""
        return [run for run in self.records if run.result.is_trial]

    @cached_property
    def tried(self) -> dict[float, list[RunRecord]]:
        """Return the runs that are not trials, by learning rate."""
        return by_lr([run for run in self.records if not run.result.is_trial])

    @cached_property
    def lr_by_fold(self) -> dict[int | None, float]:
        """Return the learning rate that each fold chooses on its own validation rows."""
        folds = dict.fromkeys(run.result.fold for runs in self.tried.values() for run in runs)
        chosen = {
            fold: choose({lr: [r for r in runs if r.result.fold == fold] for lr, runs in self.tried.items()})
            for fold in folds
        }
        return {fold: lr for fold, lr in chosen.items() if lr is not None}

    @property
    def lr(self) -> float | None:
        """Return the learning rate, as the median over any folds, or None if no run has finished."""
        return median_low(self.lr_by_fold.values()) if self.lr_by_fold else None

    @cached_property
    def runs(self) -> dict[Repeat, RunRecord]:
        """Return the finished runs at the chosen learning rate, by seed and fold."""
        chosen = {run.result.repeat: run for run in self._reported if run.result.finished}
        return dict(sorted(chosen.items()))

    @property
    def failures(self) -> list[RunRecord]:
        """Return the failed runs that leave a gap in this row. Those at a losing learning rate don't."""
        if not self.tried:
            return self.trials if all(run.result.failed for run in self.trials) else []
        return [run for run in self._reported if run.result.failed]

    @property
    def _reported(self) -> list[RunRecord]:
        runs = (run for runs in self.tried.values() for run in runs)
        return [run for run in runs if self.lr_by_fold.get(run.result.fold) in (None, run.result.lr)]

    @property
    def result(self) -> Result:
        """Return the result of any of its runs, for what they have in common."""
        return next(iter(self.runs.values()), self.records[0]).result

    @property
    def method(self) -> str:
        return self.result.method

    @cached_property
    def setting(self) -> Setting:
        return setting_of(self.result)

    @cached_property
    def test(self) -> Spread:
        return self.spread_of(lambda result: result.score("test"))

    @cached_property
    def validation(self) -> Spread:
        return self.spread_of(lambda result: result.score("validation"))

    def spread_of(self, score: Callable[[Result], float]) -> Spread:
        scores = samples_of({repeat: score(run.result) for repeat, run in self.runs.items()})
        return Spread(fmean(scores), stdev(scores) if len(scores) > 1 else None)

    @property
    def repeats(self) -> str:
        """Describe the repeats, as in `3 seeds` or `5 folds`."""
        seeds, folds = (len({*column}) for column in zip(*self.runs, strict=True))
        if not self.result.folds:
            return counted(seeds, "seed")
        return counted(folds, "fold") + (f" and {seeds} seeds" if seeds > 1 else "")

    @property
    def validation_loss(self) -> float:
        return fmean(run.result.metrics["validation"]["loss"] for run in self.runs.values())

    @property
    def trainable(self) -> int:
        return round(fmean(run.result.parameters["trainable"] for run in self.runs.values()))

    @property
    def artifact_bytes(self) -> float | None:
        return median_cost(self.runs.values(), "artifact_bytes")


def by_lr(records: Sequence[RunRecord]) -> dict[float, list[RunRecord]]:
    """Group runs by learning rate, from the lowest up, each group in the order of its seeds."""
    in_order = sorted(records, key=lambda run: (run.result.lr, run.result.repeat))
    return grouped(in_order, lambda run: run.result.lr)


def samples_of(values: Mapping[Repeat, float]) -> list[float]:
    """Return a value for each seed, or under cross-validation for each fold, whose seeds share their rows."""
    groups = grouped(values, lambda repeat: repeat.seed if repeat.fold is None else repeat.fold)
    return [fmean(values[repeat] for repeat in group) for group in groups.values()]


def median_cost(runs: Iterable[RunRecord], key: str) -> float | None:
    values = [run.result.cost[key] for run in runs if key in run.result.cost]
    return median(values) if values else None
