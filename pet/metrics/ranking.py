"""Metrics of how the scores rank the rows: ROC AUC and average precision.

Of two classes they judge the second. Of more, or with several labels a row, they average over the classes
that some rows have and others lack.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import NDArray

from pet.metrics.totals import Array, Predictions, Totals, ratio

Flags = NDArray[np.bool_]
OfClass = Callable[[Flags, Array], tuple[float, Array]]
"""This gives one class's value, and its derivative by each row's weight."""


def _count(scores: Array, among: Array, side: str) -> Array:
    """Count the values of `among` below each score, on the right side with those equal to it."""
    return np.searchsorted(np.sort(among), scores, side).astype(float)  # type: ignore[call-overload]


def _roc_auc(truth: Flags, scores: Array) -> tuple[float, Array]:
    def share_below(among: Array) -> Array:
        return (_count(scores, among, "left") + _count(scores, among, "right")) / (2 * len(among))

    # Each row is in the right order with this share of the other side's (DeLong et al. 1988).
    placements = np.where(truth, share_below(scores[~truth]), 1 - share_below(scores[truth]))
    value = placements[truth].mean()
    return value, (placements - value) / np.where(truth, truth.sum(), (~truth).sum())


def _average_precision(truth: Flags, scores: Array) -> tuple[float, Array]:
    own = np.sort(scores[truth])
    taken = len(scores) - _count(scores, scores, "left")
    precisions = (len(own) - _count(scores, own, "left")) / taken
    value, order = precisions[truth].mean(), np.argsort(scores[truth])

    def over_hits_up_to_each_row(terms: Array) -> Array:
        return np.cumsum([0, *terms[truth][order]])[_count(scores, own, "right").astype(int)]

    on_others = truth * over_hits_up_to_each_row(1 / taken) - over_hits_up_to_each_row(precisions / taken)
    return value, (truth * (precisions - value) + on_others) / len(own)


def _terms(of_class: OfClass, rows: Predictions) -> Array:
    """Give each row a term, such that their mean is the metric and varies as it does."""
    names, several = [*rows[0]["scores"]], isinstance(rows[0]["label"], list)
    found = []
    for name in names[1:] if len(names) == 2 and not several else names:
        truth = np.array([name in row["label"] if several else name == row["label"] for row in rows])
        if 0 < truth.sum() < len(rows):
            value, derivatives = of_class(truth, np.array([row["scores"][name] for row in rows]))
            found.append(value + len(rows) * derivatives)
    return np.stack([np.mean(found, axis=0) if found else np.zeros(len(rows)), np.ones(len(rows))], axis=1)


ROC_AUC, AVERAGE_PRECISION = (
    Totals(partial(_terms, of_class), lambda sums: ratio(sums[..., 0], sums[..., 1]))
    for of_class in (_roc_auc, _average_precision)
)
