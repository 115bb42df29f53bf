"""The intervals of a results table's scores and differences, computed from its runs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import isfinite
from typing import Literal, TypeVar

import numpy as np

from pet.runs.result import Result
from pet.study.intervals import VAGUE, Difference, Level, over_folds
from pet.study.panel import Panel, Sample, by_group
from pet.study.records import RunRecord
from pet.study.result_row import ResultRow, samples_of

T = TypeVar("T")


@dataclass(frozen=True)
class Evidence:
    """This works out what the test rows of one results table show."""

    entries: Sequence[ResultRow]
    margin: float

    @cached_property
    def _panel(self) -> Panel[ResultRow]:
        return panel_of({entry: [*entry.runs.values()] for entry in self.entries}, "test", self.margin)

    def difference(self, first: ResultRow, second: ResultRow, level: Level) -> Difference:
        """Compare two rows on the seeds and folds that both have."""
        result, shared = first.result, sorted(first.runs.keys() & second.runs.keys())
        gaps = {key: _merit(first.runs[key].result) - _merit(second.runs[key].result) for key in shared}
        scale = result.scale_of(result.metric)
        if not gaps:
            gap = scale.merit(first.test.mean) - scale.merit(second.test.mean)
            return Difference(gap, 0, self.margin, folds=0 if result.folds else None)
        if result.folds:
            rows = sum({key.fold: first.runs[key].result.test_rows for key in shared}.values())
            found = over_folds(samples_of(gaps), result.folds, rows, level, self.margin, scale.reach)
            return replace(found, span=_span(result))
        if len(shared) > 1 and {first, second} <= self._panel.samples.keys():
            return self._panel.difference(first, second, level)
        return Difference(float(np.mean([*gaps.values()])), len(shared), self.margin)

    def interval(self, entry: ResultRow) -> tuple[float, float] | None:
        """Return the interval of a row's own test score, which counts the same noise as its differences."""
        result, scale = entry.result, entry.result.scale_of(entry.result.metric)
        if result.folds:
            scores = samples_of({key: _merit(run.result) for key, run in entry.runs.items()})
            rows = sum({key.fold: run.result.test_rows for key, run in entry.runs.items()}.values())
            width = over_folds(scores, result.folds, rows, Level(), 0, scale.reach).half_width
        elif entry in self._panel.samples:
            width = self._panel.half_width(entry)
        else:
            return None
        if not isfinite(width) or (width > VAGUE and (isfinite(_span(result)) or scale.relative)):
            return None
        low, high = result.bounds
        return max(low, scale.moved(entry.test.mean, -width)), min(high, scale.moved(entry.test.mean, width))


def panel_of(
    runs: Mapping[T, Sequence[RunRecord]], split: Literal["validation", "test"], margin: float
) -> Panel[T]:
    """Build a panel of the methods that have two seeds or more, with predictions for the same rows."""
    scored = {name: [run.on(split) for run in own] for name, own in runs.items()}
    result = next(run for own in runs.values() for run in own).result
    # The runs have the same rows, so one that has recorded their groups speaks for all.
    groups = next((each.groups for own in scored.values() for each in own if each.groups is not None), None)
    rows = next((len(each.influence) for own in scored.values() for each in own if len(each.influence)), 0)
    samples = {}
    for name, own in runs.items():
        influences = [each.influence.astype(float) for each in scored[name] if len(each.influence) == rows]
        if rows and groups is not None:
            influences = [by_group(influence, groups) for influence in influences if len(groups) == rows]
        if len(influences) == len(own) > 1 and len(influences[0]) > 1:
            samples[name] = Sample(
                [run.result.seed for run in own],
                np.array([_merit(run.result, split) for run in own]),
                np.array(influences),
                np.array([_merit(run.result, "validation") for run in own]) if split == "test" else None,
            )
    ratio = result.rows_in("validation") / rows if rows else 0
    return Panel(samples, margin, result.scale_of(result.metric).reach, _span(result), ratio)


def _merit(result: Result, split: str = "test") -> float:
    return result.scale_of(result.metric).merit(result.score(split))


def _span(result: Result) -> float:
    low, high = result.bounds
    return high - low
