"""What is said of several rows or tables at once: standings across tasks, and Fu et al.'s analyses."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import correlation, fmean

import numpy as np

from pet.study.intervals import Difference, Level, over_tasks
from pet.study.result_row import ResultRow
from pet.study.results_table import ResultsTable

# A rank correlation over fewer rows is mostly noise.
_FEWEST_TO_CORRELATE = 5


@dataclass(frozen=True)
class Standing:
    label: str
    validation_rank: float
    test_rank: float
    validation_mean: float | None  # None where the tasks' metrics have different scales, as is the next.
    test_mean: float | None
    entries: list[ResultRow]  # One for each task.


@dataclass(frozen=True)
class Standings:
    model: str
    tasks: list[str]
    rows: list[Standing]  # From the best on validation down.
    is_main: dict[
        str, Difference
    ]  # Of the first row over each other, in the mean over tasks, if there is one.


def standings_of(contests: Sequence[ResultsTable]) -> Standings | None:
    """For one model's tables: over the tasks that have all of its methods, and the rows that those share."""
    methods = {entry.method for contest in contests for entry in contest.entries}
    complete = [contest for contest in contests if {entry.method for entry in contest.entries} == methods]
    # A task counts once, by its table with the most test rows.
    by_size = sorted(complete, key=lambda contest: contest.result.test_rows * (contest.result.folds or 1))
    whole = [contest for _, contest in sorted({contest.result.task: contest for contest in by_size}.items())]
    by_label = [{entry.label: entry for entry in contest.entries} for contest in whole]
    if len(whole) < 2 or len(names := sorted(set.intersection(*map(set, by_label)))) < 2:
        return None
    rows = [[entries[name] for name in names] for entries in by_label]
    signs = np.array([[contest.sign] for contest in whole])
    test = np.array([[entry.test.mean for entry in row] for row in rows])
    validation = np.array([[entry.validation.mean for entry in row] for row in rows])
    ranks = [
        np.mean([_ranks(row) for row in -signs * scores], axis=0).tolist() for scores in (validation, test)
    ]
    is_averaged = len({contest.scale for contest in whole}) == 1
    means = [s.mean(axis=0).tolist() if is_averaged else [None] * len(names) for s in (validation, test)]
    standings = [*map(Standing, names, *ranks, *means, map(list, zip(*rows, strict=True)))]

    def strength(row: Standing) -> tuple[float, ...]:
        """As within a table, rows with a single seed, a diverged run or thinned training sets come last."""
        is_sound = all(
            "data.drop" not in e.setting and not any(run.result.diverged for run in e.failures)
            for e in row.entries
        )
        mean = fmean(c.scale.merit(e.validation.mean) for c, e in zip(whole, row.entries, strict=True))
        order = (round(mean, 9), -row.validation_rank) if is_averaged else (-row.validation_rank, mean)
        return is_sound, all(len(entry.runs) > 1 for entry in row.entries), *order

    first, *rivals = standings = sorted(standings, key=strength, reverse=True)
    level = Level.of_folds(len(names)) if any(c.nested for c in whole) else Level.of_choice(len(names))
    is_main = {}
    for rival in rivals if is_averaged else []:
        pairs = zip(whole, first.entries, rival.entries, strict=True)
        is_main[rival.label] = over_tasks([c.evidence.difference(a, b, level) for c, a, b in pairs], level)
    return Standings(Path(whole[0].result.model).name, [c.result.task for c in whole], standings, is_main)


def size_series(contest: ResultsTable) -> dict[str, list[ResultRow]]:
    """The methods that ran at several sizes and in one setting otherwise, each from its smallest up."""
    series = defaultdict(list)
    for entry in sorted(contest.entries, key=lambda entry: entry.trainable):
        # What sizes a method is a number among its own options.
        rest = [
            word
            for word in entry.label.split()
            if type(entry.setting.get(f"method.{word.partition('=')[0]}")) not in (int, float)
            and not word.startswith("budget=")
        ]
        series[" ".join(rest)].append(entry)
    return {name: row for name, row in series.items() if 1 < len({e.trainable for e in row}) == len(row)}


def thinned(contest: ResultsTable) -> list[tuple[ResultRow, ResultRow | None]]:
    """The rows under `data.drop`, each with its like on the whole training set."""
    by_label = {entry.label: entry for entry in contest.entries}
    return [
        (entry, by_label.get(" ".join(w for w in entry.label.split() if not w.startswith("data.drop="))))
        if "data.drop=" in entry.label
        else (entry, None)
        for entry in contest.entries
        if "data.drop" in entry.setting
    ]


def spread_against_score(contest: ResultsTable) -> tuple[float, int] | None:
    """Spearman's correlation between being stable and scoring well, and the number of rows behind it."""
    points = [(-e.test.sd, contest.sign * e.test.mean) for e in contest.entries if e.test.sd is not None]
    ranks = [_ranks(column) for column in zip(*points, strict=True)]
    if len(points) < _FEWEST_TO_CORRELATE or any(len({*column}) == 1 for column in ranks):
        return None
    return correlation(*ranks), len(points)


def _ranks(values: Sequence[float]) -> list[float]:
    """From 1 for the lowest. Equal values share their mean rank."""
    rounded = [round(value, 9) for value in values]
    order = sorted(rounded)
    return [fmean(n for n, other in enumerate(order, start=1) if other == value) for value in rounded]
