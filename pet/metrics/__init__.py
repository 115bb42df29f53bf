"""Metrics, each a name, a direction and a function of prediction rows. This package imports no torch."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from math import exp, inf, isfinite, log
from statistics import fmean
from typing import Any

from pet.errors import UserError
from pet.metrics import answers, own, ranking, tags, texts, totals

Prediction = Mapping[str, Any]
"""A prediction is a line of `predictions/<split>.jsonl`."""


@dataclass(frozen=True)
class Scale:
    """A scale says how a metric is reported. Metrics with the same scale can be averaged."""

    points: float  # A report counts so many points for each unit of the metric.
    higher_is_better: bool
    reach: float = 100  # A test set of one row could differ by so many points.
    relative: bool = False  # Differences are then in per cent: 2 is as far from 3 as 20 is from 30.

    @property
    def decimals(self) -> int:
        return 2 if self.relative else 1

    def merit(self, score: float) -> float:
        """Transform a score in points so that higher is better and a difference is a subtraction."""
        return (1 if self.higher_is_better else -1) * (100 * log(score) if self.relative else score)

    def moved(self, score: float, points: float) -> float:
        """Return the score that lies so many points above this one."""
        return score * exp(points / 100) if self.relative else score + points

    def slope(self, value: float) -> float:
        """Return the points of difference for each unit of the metric, near this value of it."""
        return 100 / value if self.relative else self.points


FRACTION = Scale(points=100, higher_is_better=True)
LOSS = Scale(points=100, higher_is_better=False)
ERROR = Scale(points=1, higher_is_better=False, reach=1)  # It is in the labels' own unit.
PERCENT = Scale(points=1, higher_is_better=True)
PERPLEXITY = Scale(points=1, higher_is_better=False, relative=True)
OTHER = Scale(points=1, higher_is_better=True, reach=1)

Scales = Mapping[str, Scale]
"""These are the scales of a run's own metrics."""

MEAN = "mean"
"""The main metric of a multi-task run is the weighted mean of its tasks' main metrics."""


@dataclass(frozen=True)
class Metric:
    function: Callable[[Sequence[Prediction]], float]
    totals: totals.Totals  # This is the same metric, in the form that a report's statistics need.
    scale: Scale = FRACTION


def load_libraries() -> None:
    """Import the libraries ahead of the first score. They take a second, so imports are otherwise lazy."""
    for name in ("sklearn.metrics", "scipy.stats"):
        import_module(name)


def _columns(rows: Sequence[Prediction]) -> tuple[list[Any], list[Any]]:
    return [row["label"] for row in rows], [row["prediction"] for row in rows]


def _sklearn(name: str, rows: Sequence[Prediction]) -> float:
    return getattr(import_module("sklearn.metrics"), name)(*_columns(rows))


def _counts(rows: Sequence[Prediction]) -> dict[Any, list[int]]:
    """Count for each class the rows with that label, those with that prediction, and those with both."""
    counts: dict[Any, list[int]] = defaultdict(lambda: [0, 0, 0])
    for sides in zip(*_columns(rows), strict=True):
        label, prediction = ({*side} if isinstance(side, list) else {side} for side in sides)
        for place, names in enumerate((label, prediction, label & prediction)):
            for name in names:
                counts[name][place] += 1
    return counts


def _f1_of(labels: int = 0, predictions: int = 0, hits: int = 0) -> float:
    return hits and 2 * hits / (labels + predictions)


def _f1(rows: Sequence[Prediction]) -> float:
    """Return the F1 of the second class, which is the positive one throughout GLUE."""
    return _f1_of(*_counts(rows)[list(rows[0]["scores"])[1]])


def _macro_f1(rows: Sequence[Prediction]) -> float:
    """Average over the labels' classes, so that all predictions for a split are judged on the same ones."""
    return fmean([_f1_of(*counts) for counts in _counts(rows).values() if counts[0]] or [0])


def _micro_f1(rows: Sequence[Prediction]) -> float:
    return _f1_of(*map(sum, zip(*_counts(rows).values(), strict=True)))


def _pearson(rows: Sequence[Prediction]) -> float:
    from scipy.stats import pearsonr

    return pearsonr(*_columns(rows)).statistic if len(rows) > 1 else 0.0


def _spearman(rows: Sequence[Prediction]) -> float:
    from scipy.stats import spearmanr

    return spearmanr(*_columns(rows)).statistic


def _from_totals(own: totals.Totals, scale: Scale = FRACTION) -> Metric:
    return Metric(own.of, own, scale)


METRICS = {
    "accuracy": _from_totals(totals.ACCURACY),
    "f1": Metric(_f1, totals.F1),
    "macro_f1": Metric(_macro_f1, totals.MACRO_F1),
    "micro_f1": Metric(_micro_f1, totals.MICRO_F1),
    "exact_match": _from_totals(answers.EXACT_MATCH),
    "matthews": Metric(partial(_sklearn, "matthews_corrcoef"), totals.MATTHEWS),
    "roc_auc": _from_totals(ranking.ROC_AUC),
    "average_precision": _from_totals(ranking.AVERAGE_PRECISION),
    "pearson": Metric(_pearson, totals.PEARSON),
    "spearman": Metric(_spearman, totals.SPEARMAN),
    "rmse": Metric(partial(_sklearn, "root_mean_squared_error"), totals.RMSE, ERROR),
    "mae": Metric(partial(_sklearn, "mean_absolute_error"), totals.MAE, ERROR),
    "perplexity": Metric(texts.perplexity, texts.PERPLEXITY, PERPLEXITY),
    "token_accuracy": Metric(texts.token_accuracy, texts.TOKEN_ACCURACY),
    "rouge_l": _from_totals(texts.ROUGE_L),
    "bleu": Metric(partial(texts.corpus_score, "bleu"), texts.BLEU, PERCENT),
    "chrf": Metric(partial(texts.corpus_score, "chrf"), texts.CHRF, PERCENT),
    "entity_f1": _from_totals(tags.ENTITY_F1),
    "entity_precision": _from_totals(tags.ENTITY_PRECISION),
    "entity_recall": _from_totals(tags.ENTITY_RECALL),
    "word_accuracy": _from_totals(tags.WORD_ACCURACY),
    "answer_f1": _from_totals(answers.ANSWER_F1),
    "answer_accuracy": _from_totals(answers.ANSWER_ACCURACY),
    "unanswered": _from_totals(answers.UNANSWERED, LOSS),
}


def score(names: Iterable[str], rows: Sequence[Prediction]) -> dict[str, float]:
    """Compute the named metrics. An undefined correlation scores 0, as Matthews' does by convention."""
    with warnings.catch_warnings(action="ignore"):
        values = {
            name: own.own_score(name, rows) if own.is_own(name) else float(METRICS[name].function(rows))
            for name in names
        }
    for name in (name for name, value in values.items() if own.is_own(name) and not isfinite(value)):
        raise UserError(
            f"The metric {name} gave {values[name]}. Have it return a number for any predictions."
        )
    return {name: value if isfinite(value) else 0.0 for name, value in values.items()}


def merit(metrics: Mapping[str, float], main: str, scales: Scales) -> tuple[float, float]:
    """Return a key that orders evaluations from worst to best: by the main metric, then by lower loss."""
    return (metrics[main] if scale_of(main, scales).higher_is_better else -metrics[main], -metrics["loss"])


def reads_scores(name: str) -> bool:
    return own.is_own(name) or name in ("roc_auc", "average_precision")


def is_collapsed(rows: Sequence[Prediction]) -> bool:
    """Say whether rows with different labels have all got the same prediction."""
    has_tags, keys = tags.has_tags(rows[0]), ("prediction", "label")
    given, labels = (
        {str(one) for row in rows for one in (row[key] if has_tags else [row[key]])} for key in keys
    )
    return len(given) == 1 < len(labels) and rows[0]["prediction"] is not None


def find_scale(name: str, rows: Sequence[Prediction]) -> Scale:
    """Find the scale of a user's own metric from what it gives the right answers to these rows."""
    with warnings.catch_warnings(action="ignore"):
        best, worse = own.best_and_worse(name, rows)
    return ERROR if best < worse else {1.0: FRACTION, 100.0: PERCENT}.get(round(best, 6), OTHER)


def scale_of(name: str, scales: Scales) -> Scale:
    if own.is_own(name):
        return scales.get(name, OTHER)
    return LOSS if name == "loss" else FRACTION if name == MEAN else METRICS[name].scale


def bounds_of(name: str) -> tuple[float, float]:
    """Return the lowest and the highest score that a metric can give, in points."""
    if own.is_own(name):
        return -inf, inf
    scale = scale_of(name, {})
    if not scale.higher_is_better:
        return float(scale.relative), inf
    return -100 if name in ("matthews", "pearson", "spearman") else 0, 100


def totals_of(name: str, row: Prediction) -> totals.Totals:
    """Return the metric as sums over rows, for rows of the same kind as `row`."""
    if name == "loss":
        return texts.LOSS if "loss" in row else totals.LOSS
    return METRICS[name].totals


def signatures(names: Iterable[str], rows: Sequence[Prediction]) -> dict[str, str]:
    """Return sacrebleu's signatures, which a paper must quote with these scores."""
    return {name: texts.signature(name, rows) for name in names if name in ("bleu", "chrf")}
