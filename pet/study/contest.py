"""One table of a report: the methods that ran on one task with one model, and each pair of them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations
from statistics import fmean, median, median_low

import numpy as np

from pet.metrics import Scale, merit, scale_of
from pet.study.choice import choose
from pet.study.inference import Difference, Spread, judge, spread
from pet.study.records import Record, Stored
from pet.study.settings import Setting, setting_of

# Runs are timed alike if other work took shares of the machine that differ by no more than this.
_LIKE_LOAD = 0.15


@dataclass(eq=False)
class Entry:
    """A method in one setting: a row of the table."""

    label: str
    records: list[Record]  # At every rate, failed ones too.
    # Medians over the runs on the table's usual hardware; None if there is no such run.
    seconds: float | None = None
    memory_mb: float | None = None

    @cached_property
    def trials(self) -> dict[float, list[Record]]:
        return by_rate(self.records)

    @cached_property
    def lr(self) -> float | None:
        """The rate that is reported. None if no run has finished."""
        return choose(self.trials)

    @cached_property
    def runs(self) -> dict[int, Record]:
        """The finished runs at that rate, by seed."""
        chosen = [] if self.lr is None else self.trials[self.lr]
        return {run.result.seed: run for run in chosen if run.result.finished}

    @property
    def failures(self) -> list[Record]:
        """Those that leave a gap in this row, as a losing trial does not."""
        return [r for r in self.records if not r.result.finished and self.lr in (None, r.result.lr)]

    @property
    def result(self) -> Stored:
        """Of any of its runs, for what they have in common."""
        return next(iter(self.runs.values()), self.records[0]).result

    @property
    def method(self) -> str:
        return self.result.method

    @cached_property
    def setting(self) -> Setting:
        return setting_of(self.result)

    @cached_property
    def test(self) -> Spread:
        return spread([run.result.score("test") for run in self.runs.values()])

    @cached_property
    def validation(self) -> Spread:
        return spread([run.result.score("validation") for run in self.runs.values()])

    @property
    def validation_loss(self) -> float:
        return fmean(run.result.metrics["validation"]["loss"] for run in self.runs.values())

    @property
    def trainable(self) -> int:
        return round(fmean(run.result.parameters["trainable"] for run in self.runs.values()))

    @property
    def artifact_bytes(self) -> float | None:
        return _median_cost(self.runs.values(), "artifact_bytes")


@dataclass(eq=False)
class Contest:
    title: str
    entries: list[Entry]  # Those with a finished run, from the best on validation down.
    failed: list[Entry]  # Those with none.
    hardware: str = ""  # That its times are from.
    untimed: list[Record] = field(default_factory=list)  # On other hardware, or under another load.
    differences: dict[tuple[str, str], Difference] = field(default_factory=dict)  # By labels, both ways.

    def __post_init__(self) -> None:
        if self.entries:
            self.entries = sorted(
                self.entries,
                key=lambda e: (round(-self.sign * e.validation.mean, 9), e.validation_loss, e.label),
            )
            self._compare_costs()

    @property
    def result(self) -> Stored:
        return [*self.entries, *self.failed][0].result

    @property
    def scale(self) -> Scale:
        return scale_of(self.result.metric)

    @property
    def sign(self) -> int:
        return 1 if self.scale.higher_is_better else -1

    @cached_property
    def recommended(self) -> Entry:
        """On validation. A single seed, or a thinned training set, competes only with its like."""
        entries = [entry for entry in self.entries if "data.drop" not in entry.setting] or self.entries
        best, *others = [entry for entry in entries if len(entry.runs) + len(entry.failures) > 1] or entries
        for other in others:
            # Two at a time, so that a row with few seeds does not narrow the comparison between the rest.
            best = choose({entry: [*entry.runs.values(), *entry.failures] for entry in (best, other)}) or best
        return best

    @cached_property
    def recommended_run(self) -> Record:
        runs = self.recommended.runs.values()
        return max(runs, key=lambda run: merit(run.result.metrics["validation"], run.result.metric))

    def baselines(self, baseline: str | None) -> list[Entry]:
        """A row's label names that row, and a method's name all of its rows."""
        named = [entry for entry in self.entries if entry.label == baseline]
        return named or [entry for entry in self.entries if entry.method == baseline]

    def pairs(self, baseline: str | None) -> list[tuple[Entry, Entry]]:
        against = self.baselines(baseline)
        return [pair for pair in combinations(self.entries, 2) if not against or {*pair} & {*against}]

    def judge(self, baseline: str | None, pairs_in_report: int, margin: float) -> None:
        for first, second in self.pairs(baseline):
            seeds = sorted(first.runs.keys() & second.runs.keys())
            runs = [(first.runs[seed], second.runs[seed]) for seed in seeds]
            by_seed = np.array([a.result.score("test") - b.result.score("test") for a, b in runs])
            by_row = [
                a.influence - b.influence
                for a, b in runs
                if a.influence is not None
                and b.influence is not None
                and len(a.influence) == len(b.influence)
            ]
            if seeds and len(by_row) == len(seeds) and len({*map(len, by_row)}) == 1:
                difference = judge(by_seed, np.array(by_row), pairs_in_report, margin)
            else:
                difference = Difference(first.test.mean - second.test.mean, len(seeds), margin)
            difference = difference if self.scale.higher_is_better else -difference
            self.differences[first.label, second.label] = difference
            self.differences[second.label, first.label] = -difference

    def _compare_costs(self) -> None:
        runs = [run for entry in self.entries for run in entry.runs.values()]
        [(self.hardware, _)] = Counter(map(hardware_of, runs)).most_common(1)
        alike = {run: run.result.environment.load for run in runs if hardware_of(run) == self.hardware}
        usual = median_low([load for load in alike.values() if load is not None] or [0])
        timed = {run for run, load in alike.items() if load is None or abs(load - usual) <= _LIKE_LOAD}
        self.untimed = [run for run in runs if run not in timed]
        for entry in self.entries:
            entry.seconds = _median_cost(timed & {*entry.runs.values()}, "train_seconds")
            entry.memory_mb = _median_cost(alike.keys() & entry.runs.values(), "peak_memory_mb")


def by_rate(records: Sequence[Record]) -> dict[float, list[Record]]:
    """From the lowest rate up, each in the order of its seeds."""
    trials = defaultdict(list)
    for record in sorted(records, key=lambda record: (record.result.lr, record.result.seed)):
        trials[record.result.lr].append(record)
    return dict(trials)


def hardware_of(run: Record) -> str:
    where = run.result.environment
    threads = f", {where.threads} thread{'s' * (where.threads != 1)}" if where.threads else ""
    return where.device + threads + (f", {where.processes} processes" if (where.processes or 1) > 1 else "")


def _median_cost(runs: Iterable[Record], key: str) -> float | None:
    values = [run.result.cost[key] for run in runs if key in run.result.cost]
    return median(values) if values else None
