"""A results table: the methods that ran on one task with one model, and each pair of them."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import combinations
from statistics import fmean, median_low
from typing import NamedTuple

from pet.formatting.wording import counted
from pet.metrics import Scale
from pet.runs.result import Result
from pet.study.choice import choose
from pet.study.evidence import Evidence
from pet.study.intervals import Difference, Level
from pet.study.records import RunRecord
from pet.study.result_row import ResultRow, Spread, median_cost

# Runs are timed alike if other work took shares of the machine that differ by no more than this.
_LIKE_LOAD = 0.15


class BaselineRow(NamedTuple):
    """This holds the scores of a model such as TF-IDF or the untuned one, which are shown but not judged."""

    name: str
    rows: int  # It was fitted to so many training rows.
    validation: Spread
    test: Spread


class Nested(NamedTuple):
    """This is the result of choosing a method inside each fold, without seeing that fold's test rows."""

    choices: Counter[str]  # This counts the folds that chose each label.
    score: float


@dataclass(eq=False)
class ResultsTable:
    title: str
    entries: list[ResultRow]  # These rows have a finished run. The best on validation comes first.
    failed: list[ResultRow]  # All runs of these rows have failed.
    tuning: list[ResultRow]  # These rows have only trials so far.
    margin: float
    hardware: str = ""  # The times were measured on this.
    untimed: list[RunRecord] = field(default_factory=list)  # These had other hardware or another load.
    differences: dict[tuple[str, str], Difference] = field(default_factory=dict)  # It has both orders.
    rivals: dict[ResultRow, Difference] = field(default_factory=dict)  # The recommended row has these leads.

    def __post_init__(self) -> None:
        if self.entries:
            self.entries = sorted(self.entries, key=self._rank)
            self._compare_costs()

    def _rank(self, entry: ResultRow) -> tuple[float, float, str]:
        return round(-self.sign * entry.validation.mean, 9), entry.validation_loss, entry.label

    @property
    def runs(self) -> list[RunRecord]:
        return [run for entry in self.entries for run in entry.runs.values()]

    @property
    def result(self) -> Result:
        return [*self.entries, *self.failed, *self.tuning][0].result

    @property
    def scale(self) -> Scale:
        return self.result.scale_of(self.result.metric)

    def shown(self, score: float) -> str:
        return f"{score:.{self.scale.decimals}f}"

    @property
    def sign(self) -> int:
        return 1 if self.scale.higher_is_better else -1

    @cached_property
    def recommended(self) -> ResultRow:
        """Choose on validation. A single seed, or a thinned training set, competes only with its like."""
        entries = self._on_all_rows
        best, *others = [entry for entry in entries if len(entry.runs) + len(entry.failures) > 1] or entries
        for other in others:
            # Rows meet in pairs, so that one with few seeds does not limit the comparison of the rest.
            best = choose({entry: [*entry.runs.values(), *entry.failures] for entry in (best, other)}) or best
        return best

    @property
    def _on_all_rows(self) -> list[ResultRow]:
        return [entry for entry in self.entries if "data.drop" not in entry.setting] or self.entries

    @cached_property
    def nested(self) -> Nested | None:
        """Choose a method inside each fold. Return None without cross-validation."""
        choices, scores = Counter[str](), []
        for fold in {repeat.fold for entry in self._on_all_rows for repeat in entry.runs} - {None}:
            runs = {
                entry: [run for run in [*entry.runs.values(), *entry.failures] if run.result.fold == fold]
                for entry in sorted(self._on_all_rows, key=lambda entry: entry.label)
            }
            if entry := choose(runs):
                choices[entry.label] += 1
                scores.append(fmean(run.result.score("test") for run in runs[entry] if run.result.finished))
        return Nested(choices, fmean(scores)) if scores else None

    @cached_property
    def recommended_run(self) -> RunRecord:
        runs = self.recommended.runs.values()
        return max(runs, key=lambda run: run.result.merit("validation"))

    @cached_property
    def baseline_rows(self) -> list[BaselineRow]:
        """Return the baselines' scores on the rows that the recommended runs had."""
        entry, found = self.recommended, []
        for key, baseline in entry.result.baselines.items():
            with suppress(KeyError):
                scores = (partial(_baseline_score, key, split) for split in ("validation", "test"))
                found.append(BaselineRow(baseline.name, baseline.rows, *map(entry.spread_of, scores)))
        return found

    @cached_property
    def forgetting(self) -> dict[ResultRow, float]:
        """Return the mean rise in loss of each row whose runs were all measured on the usual rows."""
        measured = {run: found for run in self.runs if (found := run.result.forgetting)}
        usual = {key for key, _ in Counter(found.fingerprint for found in measured.values()).most_common(1)}
        rises = {run: found.rise for run, found in measured.items() if found.fingerprint in usual}
        whole = (entry for entry in self.entries if {*entry.runs.values()} <= rises.keys())
        return {entry: fmean(rises[run] for run in entry.runs.values()) for entry in whole}

    @property
    def best_baseline(self) -> BaselineRow | None:
        """Choose a baseline on validation, as the method is chosen."""
        return max(self.baseline_rows, key=lambda row: self.sign * row.validation.mean, default=None)

    def baselines(self, baseline: str | None) -> list[ResultRow]:
        """Return the row that `baseline` labels, or else all rows of the method that it names."""
        named = [entry for entry in self.entries if entry.label == baseline]
        return named or [entry for entry in self.entries if entry.method == baseline]

    @cached_property
    def evidence(self) -> Evidence:
        return Evidence(self.entries, self.margin)

    def judge(self, baseline: str | None) -> None:
        """Compute intervals that hold for all pairs together, and are narrowest for the recommended row."""
        pick, count, against = self.recommended, len(self.entries), self.baselines(baseline)
        shown = [pair for pair in combinations(self.entries, 2) if not against or {*pair} & {*against}]
        others = sum(pick not in pair for pair in shown)

        def difference(first: ResultRow, second: ResultRow) -> Difference:
            level = Level.of_choice(count) if first is pick else Level.of_others(count, others)
            return self.evidence.difference(first, second, Level.of_folds(count) if self.nested else level)

        for entry in self.entries:
            entry.interval = self.evidence.interval(entry)
        self.rivals = {rival: difference(pick, rival) for rival in self.entries if rival is not pick}
        for first, second in shown:
            found = -self.rivals[first] if second is pick else difference(first, second)
            self.differences[first.label, second.label] = found
            self.differences[second.label, first.label] = -found

    def _compare_costs(self) -> None:
        [(self.hardware, _)] = Counter(map(hardware_of, self.runs)).most_common(1)
        alike = {run: run.result.environment.load for run in self.runs if hardware_of(run) == self.hardware}
        usual = median_low([load for load in alike.values() if load is not None] or [0])
        timed = {run for run, load in alike.items() if load is None or abs(load - usual) <= _LIKE_LOAD}
        self.untimed = [run for run in self.runs if run not in timed]
        for entry in self.entries:
            entry.seconds = median_cost(timed & {*entry.runs.values()}, "train_seconds")
            entry.memory_mb = median_cost(alike.keys() & entry.runs.values(), "peak_memory_mb")


def _baseline_score(key: str, split: str, result: Result) -> float:
    return result.baselines[key].metrics[split][result.metric] * result.scale_of(result.metric).points


def hardware_of(run: RunRecord) -> str:
    where = run.result.environment
    threads = f", {counted(where.threads, 'thread')}" if where.threads else ""
    return where.device + threads + (f", {where.processes} processes" if (where.processes or 1) > 1 else "")
