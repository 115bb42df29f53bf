"""Analyses of several rows or tables at once: standings across tasks, and those of Fu et al."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import correlation, fmean

import numpy as np

from pet.study.intervals import Difference, Level, over_tasks
from pet.study.result_row import ResultRow
from pet.study.results_table import ResultsTable
from pet.study.settings import grouped

# A rank correlation over fewer rows is mostly noise.
_FEWEST_TO_CORRELATE = 5


@dataclass(frozen=True)
class Standing:
    label: str
    validation_rank: float
    test_rank: float
    validation_mean: float | None  # Both means are None if the tasks' metrics have different scales.
    test_mean: float | None
    entries: list[ResultRow]  # There is one for each task.


@dataclass(frozen=True)
class Standings:
    model: str
    tasks: list[str]
    rows: list[Standing]  # The best on validation comes first.
    # These are the first row's leads over the others in the mean score. Without a mean, there are none.
    leads: dict[str, Difference]


def standings_of(tables: Sequence[ResultsTable]) -> Standings | None:
    """Rank one model's methods, over the tasks that have them all and the rows that those share."""
    methods = {entry.method for table in tables for entry in table.entries}
    complete = [table for table in tables if {entry.method for entry in table.entries} == methods]
    # A task counts once, by its table with the most test rows.
    by_size = sorted(complete, key=lambda table: table.result.test_rows * (table.result.folds or 1))
    whole = [table for _, table in sorted({table.result.task: table for table in by_size}.items())]
    by_label = [{entry.label: entry for entry in table.entries} for table in whole]
    if len(whole) < 2 or len(names := sorted(set.intersection(*map(set, by_label)))) < 2:
        return None
    rows = [[entries[name] for name in names] for entries in by_label]
    signs = np.array([[table.sign] for table in whole])
    test = np.array([[entry.test.mean for entry in row] for row in rows])
    validation = np.array([[entry.validation.mean for entry in row] for row in rows])
    ranks = [
        np.mean([_ranks(row) for row in -signs * scores], axis=0).tolist() for scores in (validation, test)
    ]
    is_averaged = len({table.scale for table in whole}) == 1
    means = [s.mean(axis=0).tolist() if is_averaged else [None] * len(names) for s in (validation, test)]
    standings = [*map(Standing, names, *ranks, *means, map(list, zip(*rows, strict=True)))]

    def strength(row: Standing) -> tuple[float, ...]:
        """Put rows with a single seed, a diverged run or thinned training sets last, as a table does."""
        is_sound = all(
            "data.drop" not in e.setting and not any(run.result.diverged for run in e.failures)
            for e in row.entries
        )
        mean = fmean(c.scale.merit(e.validation.mean) for c, e in zip(whole, row.entries, strict=True))
        order = (round(mean, 9), -row.validation_rank) if is_averaged else (-row.validation_rank, mean)
        return is_sound, all(len(entry.runs) > 1 for entry in row.entries), *order

    first, *rivals = standings = sorted(standings, key=strength, reverse=True)
    level = Level.of_folds(len(names)) if any(c.nested for c in whole) else Level.of_choice(len(names))
    leads = {}
    for rival in rivals if is_averaged else []:
        pairs = zip(whole, first.entries, rival.entries, strict=True)
        leads[rival.label] = over_tasks([c.evidence.difference(a, b, level) for c, a, b in pairs], level)
    return Standings(Path(whole[0].result.model).name, [c.result.task for c in whole], standings, leads)


def size_series(table: ResultsTable) -> dict[str, list[ResultRow]]:
    """Return the rows, smallest first, of each method that ran at several sizes and otherwise alike."""
    series = grouped(sorted(table.entries, key=lambda entry: entry.trainable), _label_without_size)
    return {name: row for name, row in series.items() if 1 < len({e.trainable for e in row}) == len(row)}


def _label_without_size(entry: ResultRow) -> str:
    """Leave out what sizes a method: the budget, and the numbers among its own options."""
    numbers = [key for key, value in entry.setting.items() if type(value) in (int, float)]
    sizes = tuple(f"{key.removeprefix('method.')}=" for key in numbers if key.startswith("method."))
    return " ".join(word for word in entry.label.split() if not word.startswith(("budget=", *sizes)))


def thinned(table: ResultsTable) -> list[tuple[ResultRow, ResultRow | None]]:
    """Pair each row under `data.drop` with the same setting on the whole training set, if that ran."""
    by_label = {entry.label: entry for entry in table.entries}
    return [
        (entry, by_label.get(" ".join(w for w in entry.label.split() if not w.startswith("data.drop="))))
        if "data.drop=" in entry.label
        else (entry, None)
        for entry in table.entries
        if "data.drop" in entry.setting
    ]


def spread_against_score(table: ResultsTable) -> tuple[float, int] | None:
    """Return Spearman's correlation between a low sd and a good score, and the number of rows behind it."""
    points = [(-e.test.sd, table.sign * e.test.mean) for e in table.entries if e.test.sd is not None]
    ranks = [_ranks(column) for column in zip(*points, strict=True)]
    if len(points) < _FEWEST_TO_CORRELATE or any(len({*column}) == 1 for column in ranks):
        return None
    return correlation(*ranks), len(points)


def _ranks(values: Sequence[float]) -> list[float]:
    """Rank the values, from 1 for the lowest. Equal values share their mean rank."""
    rounded = [round(value, 9) for value in values]
    order = sorted(rounded)
    return [fmean(n for n, other in enumerate(order, start=1) if other == value) for value in rounded]
