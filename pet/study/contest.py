"""One table of a report: the methods that ran on one task with one model, and each pair of them."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import combinations
from statistics import fmean, median, median_low
from typing import NamedTuple

import numpy as np

from pet.metrics import Scale, merit, scale_of
from pet.study.choice import choose
from pet.study.intervals import Difference, Pool, Seeds, Spread, judge, judge_folds, spread
from pet.study.records import Record, Repeat, Stored
from pet.study.settings import Setting, setting_of
from pet.wording import counted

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
    def runs(self) -> dict[Repeat, Record]:
        """The finished runs at that rate, by seed and fold."""
        chosen = [] if self.lr is None else self.trials[self.lr]
        return {run.result.repeat: run for run in chosen if run.result.finished}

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
        return self.spread_of(lambda result: result.score("test"))

    @cached_property
    def validation(self) -> Spread:
        return self.spread_of(lambda result: result.score("validation"))

    def spread_of(self, score: Callable[[Stored], float]) -> Spread:
        return spread(
            _samples({repeat: score(run.result) for repeat, run in self.runs.items()}), self.result.folds
        )

    @property
    def repeats(self) -> str:
        """Such as `3 seeds`, or `5 folds`."""
        seeds, folds = (len({*column}) for column in zip(*self.runs, strict=True))
        if not self.result.folds:
            return counted(seeds, "seed")
        return counted(folds, "fold") + f" and {seeds} seeds" * (seeds > 1)

    @property
    def validation_loss(self) -> float:
        return fmean(run.result.metrics["validation"]["loss"] for run in self.runs.values())

    @property
    def trainable(self) -> int:
        return round(fmean(run.result.parameters["trainable"] for run in self.runs.values()))

    @property
    def artifact_bytes(self) -> float | None:
        return _median_cost(self.runs.values(), "artifact_bytes")


class Context(NamedTuple):
    """The scores of the majority class, or of TF-IDF. These are shown, and not judged."""

    name: str
    rows: int  # That it was fitted to.
    validation: Spread
    test: Spread


@dataclass(eq=False)
class Contest:
    title: str
    entries: list[Entry]  # Those with a finished run, from the best on validation down.
    failed: list[Entry]  # Those with none.
    hardware: str = ""  # That its times are from.
    untimed: list[Record] = field(default_factory=list)  # On other hardware, or under another load.
    differences: dict[tuple[str, str], Difference] = field(default_factory=dict)  # By labels, both ways.
    rivals: dict[Entry, Difference] = field(default_factory=dict)  # The recommended row against each other.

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

    def shown(self, score: float) -> str:
        return f"{score:.{self.scale.decimals}f}"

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

    @cached_property
    def context(self) -> list[Context]:
        """On the rows that the recommended runs had."""
        entry, found = self.recommended, []
        for key, baseline in entry.result.baselines.items():
            with suppress(KeyError):
                scores = (partial(_baseline_score, key, split) for split in ("validation", "test"))
                found.append(Context(baseline.name, baseline.rows, *map(entry.spread_of, scores)))
        return found

    def baselines(self, baseline: str | None) -> list[Entry]:
        """A row's label names that row, and a method's name all of its rows."""
        named = [entry for entry in self.entries if entry.label == baseline]
        return named or [entry for entry in self.entries if entry.method == baseline]

    def pairs(self, baseline: str | None) -> list[tuple[Entry, Entry]]:
        against = self.baselines(baseline)
        return [pair for pair in combinations(self.entries, 2) if not against or {*pair} & {*against}]

    def judge(self, baseline: str | None, margin: float) -> None:
        """The choice's intervals hold together among themselves, and any other with all that are shown."""
        pick, shown = self.recommended, self.pairs(baseline)
        others = [entry for entry in self.entries if entry is not pick]
        self.rivals = {rival: self._difference(pick, rival, len(others), margin) for rival in others}
        for first, second in shown:
            if pick in (first, second):
                difference = self.rivals[second] if first is pick else -self.rivals[first]
            else:
                difference = self._difference(first, second, len(shown), margin)
            self.differences[first.label, second.label] = difference
            self.differences[second.label, first.label] = -difference

    @cached_property
    def _seeds(self) -> dict[Entry, Seeds]:
        """Of the rows that have two seeds or more, with predictions for the same test rows."""
        found = {}
        for entry in self.entries:
            runs = entry.runs.values()
            influences = [run.influence for run in runs if run.influence is not None]
            if len(influences) == len(runs) > 1 and len({*map(len, influences)}) == 1:
                scores = [self.scale.gap(run.result.score("test"), entry.test.mean) for run in runs]
                found[entry] = Seeds.of(np.array(scores), np.array(influences))
        return found

    def _difference(self, first: Entry, second: Entry, pairs: int, margin: float) -> Difference:
        difference = self._gap(first, second, pairs, margin)
        return difference if self.scale.higher_is_better else -difference

    def _gap(self, first: Entry, second: Entry, pairs: int, margin: float) -> Difference:
        runs = {
            key: (first.runs[key], second.runs[key]) for key in sorted(first.runs.keys() & second.runs.keys())
        }
        gap = self.scale.gap
        gaps = _samples({key: gap(*(run.result.score("test") for run in two)) for key, two in runs.items()})
        if folds := self.result.folds:
            rows = sum({key.fold: a.result.test_rows for key, (a, _) in runs.items()}.values())
            if not gaps:
                return Difference(gap(first.test.mean, second.test.mean), 0, margin, folds=0)
            return judge_folds(gaps, folds, rows, pairs, margin, self.scale.reach)
        by_row = [
            a.influence - b.influence
            for a, b in runs.values()
            if a.influence is not None and b.influence is not None and len(a.influence) == len(b.influence)
        ]
        if gaps and len(by_row) == len(gaps) and {first, second} <= self._seeds.keys():
            methods, pool = (self._seeds[first], self._seeds[second]), Pool.of([*self._seeds.values()])
            chosen, reach = first is self.recommended, self.scale.reach
            return judge(np.array(gaps), np.array(by_row), methods, pool, pairs, margin, reach, chosen)
        if len(gaps) == 1:
            return Difference(gaps[0], 1, margin)
        return Difference(gap(first.test.mean, second.test.mean), len(gaps), margin)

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
    for record in sorted(records, key=lambda record: (record.result.lr, record.result.repeat)):
        trials[record.result.lr].append(record)
    return dict(trials)


def _samples(values: Mapping[Repeat, float]) -> list[float]:
    """A value for each seed; or under cross-validation for each fold, whose seeds share their rows."""
    samples = defaultdict(list)
    for repeat, value in values.items():
        samples[repeat.seed if repeat.fold is None else repeat.fold].append(value)
    return [*map(fmean, samples.values())]


def _baseline_score(key: str, split: str, result: Stored) -> float:
    return result.baselines[key].metrics[split][result.metric] * scale_of(result.metric).points


def hardware_of(run: Record) -> str:
    where = run.result.environment
    threads = f", {counted(where.threads, 'thread')}" if where.threads else ""
    return where.device + threads + (f", {where.processes} processes" if (where.processes or 1) > 1 else "")


def _median_cost(runs: Iterable[Record], key: str) -> float | None:
    values = [run.result.cost[key] for run in runs if key in run.result.cost]
    return median(values) if values else None
