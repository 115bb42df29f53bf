"""Each metric as a function of sums over rows, so that it can be recomputed without any one row at no cost.

`terms` gives [rows, ...], and `value` takes their sums with any number of leading dimensions.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Predictions = Sequence[Mapping[str, Any]]

_MOST_TERMS = 2**20


class Totals(NamedTuple):
    terms: Callable[..., Array]
    value: Callable[[Array], Array]
    # If this is set, `terms` also takes the classes, and the terms of all rows may not fit in memory.
    per_class: bool = False

    def of(self, rows: Predictions) -> float:
        return float(self.value(self.terms(rows).sum(axis=0)))


def jackknife(totals: Totals, rows: Predictions) -> tuple[float, Array]:
    """Return the metric and each row's influence on it. The metric varies as the mean of those does."""
    size = len(rows)
    if totals.per_class:
        classes = classes_in(rows)
        size = max(1, _MOST_TERMS // len(classes))
        totals = totals._replace(terms=partial(totals.terms, classes=classes))
    parts = [rows[start : start + size] for start in range(0, len(rows), size)]
    first = totals.terms(parts[0])
    sums = sum((totals.terms(part).sum(axis=0) for part in parts[1:]), first.sum(axis=0))
    all_terms = chain([first], map(totals.terms, parts[1:]))
    without = np.concatenate([totals.value(sums - terms) for terms in all_terms])
    return float(totals.value(sums)), (len(rows) - 1) * (without.mean() - without)


def classes_in(rows: Predictions) -> list[str]:
    """List the classes in the task's order as far as the first row shows it. A row may score only some."""
    return [*dict.fromkeys(name for row in rows for name in row["scores"])]


def ratio(above: Array, below: Array) -> Array:
    """Divide, giving 0 where the ratio is undefined, as `pet.metrics.score` does."""
    return np.divide(above, below, out=np.zeros_like(above), where=below > 1e-12)


def ratio_of_sums(terms: Callable[[Mapping[str, Any]], tuple[float, float]]) -> Totals:
    """Build a metric to whose numerator and denominator each row adds its two `terms`."""
    return Totals(
        lambda rows: np.array([*map(terms, rows)], dtype=float),
        lambda sums: ratio(sums[..., 0], sums[..., 1]),
    )


def _loss(row: Mapping[str, Any]) -> float:
    if isinstance(row["label"], list):
        chances = [score if name in row["label"] else 1 - score for name, score in row["scores"].items()]
        return -np.log(np.maximum(chances, 1e-300)).mean()
    if "scores" in row:
        return -np.log(max(row["scores"][row["label"]], 1e-300))
    return (row["prediction"] - row["label"]) ** 2


def _class_counts(rows: Predictions, classes: Sequence[str]) -> Array:
    """Return [rows, 3, classes], which says whether each class is the label, the prediction, and both."""
    numbers = {name: number for number, name in enumerate(classes)}
    if isinstance(rows[0]["label"], list):
        label, prediction = flags = np.zeros((2, len(rows), len(numbers)), bool)
        for place, row in enumerate(rows):
            for side, key in enumerate(("label", "prediction")):
                flags[side, place, [numbers[name] for name in row[key]]] = True
    else:
        pairs = np.array([(numbers[row["label"]], numbers[row["prediction"]]) for row in rows])
        label, prediction = pairs.T[..., None] == np.arange(len(numbers))
    return np.stack([label, prediction, label & prediction], axis=1).astype(float)


def _f1_by_class(sums: Array) -> Array:
    labels, predictions, hits = np.moveaxis(sums, -2, 0)
    return ratio(2 * hits, labels + predictions)


def _macro_f1(sums: Array) -> Array:
    return ratio(_f1_by_class(sums).sum(-1), (sums[..., 0, :] > 0).sum(-1))


def _matthews(sums: Array) -> Array:
    labels, predictions, hits = np.moveaxis(sums, -2, 0)
    count = labels.sum(-1)
    spreads = (count**2 - (labels**2).sum(-1)) * (count**2 - (predictions**2).sum(-1))
    return ratio(count * hits.sum(-1) - (labels * predictions).sum(-1), np.sqrt(spreads))


def _moments(columns: Array) -> Array:
    x, y = (columns - np.median(columns, axis=0)).T
    return np.stack([np.ones_like(x), x, y, x * x, y * y, x * y], axis=1)


def _numbers(rows: Predictions) -> Array:
    return np.array([(row["label"], row["prediction"]) for row in rows], dtype=float)


def _rank_moments(rows: Predictions) -> Array:
    """Rank once among all rows, which is close to ranking again without each one."""
    from scipy.stats import rankdata

    return _moments(rankdata(_numbers(rows), axis=0))


def _correlation(sums: Array) -> Array:
    count, x, y, xx, yy, xy = np.moveaxis(sums, -1, 0)
    return ratio(count * xy - x * y, np.sqrt(np.abs((count * xx - x * x) * (count * yy - y * y))))


ACCURACY = ratio_of_sums(lambda row: (row["label"] == row["prediction"], 1))
LOSS = ratio_of_sums(lambda row: (_loss(row), 1))
F1 = Totals(_class_counts, lambda sums: _f1_by_class(sums)[..., 1], per_class=True)
MACRO_F1 = Totals(_class_counts, _macro_f1, per_class=True)
MICRO_F1 = Totals(
    _class_counts, lambda sums: _f1_by_class(sums.sum(-1, keepdims=True))[..., 0], per_class=True
)
MATTHEWS = Totals(_class_counts, _matthews, per_class=True)
MAE = ratio_of_sums(lambda row: (abs(row["prediction"] - row["label"]), 1))
RMSE = Totals(LOSS.terms, lambda sums: np.sqrt(np.abs(LOSS.value(sums))))
PEARSON = Totals(lambda rows: _moments(_numbers(rows)), _correlation)
SPEARMAN = Totals(_rank_moments, _correlation)
