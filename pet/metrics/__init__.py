"""Metrics: a name, a direction, and a function of prediction rows. Imports no torch."""

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from math import exp, inf, isfinite, log
from statistics import fmean
from typing import Any

import numpy as np

from pet.metrics import texts, totals

Prediction = Mapping[str, Any]
"""A line of `predictions/<split>.jsonl`."""


@dataclass(frozen=True)
class Scale:
    """Metrics with the same scale can be averaged."""

    points: float  # How many points, as reports count them, make 1.
    higher_is_better: bool
    reach: float = 100  # The points by which a test set of one row could differ.
    # Whether differences are in per cent: 2 against 3 is as far apart as 20 against 30.
    relative: bool = False

    @property
    def decimals(self) -> int:
        return 2 if self.relative else 1

    def merit(self, score: float) -> float:
        """A score in points, turned so that higher is better and a difference is a subtraction."""
        return (1 if self.higher_is_better else -1) * (100 * log(score) if self.relative else score)

    def moved(self, score: float, points: float) -> float:
        """The score that is a difference of so many points above this one."""
        return score * exp(points / 100) if self.relative else score + points

    def slope(self, value: float) -> float:
        """The points of a gap for each unit of the metric, near this value of it."""
        return 100 / value if self.relative else self.points


FRACTION = Scale(points=100, higher_is_better=True)
LOSS = Scale(points=100, higher_is_better=False)
ERROR = Scale(points=1, higher_is_better=False, reach=1)  # In the labels' own unit.
PERCENT = Scale(points=1, higher_is_better=True)
PERPLEXITY = Scale(points=1, higher_is_better=False, relative=True)

MEAN = "mean"
"""The main metric of a multi-task run: the weighted mean of its tasks' main metrics."""


@dataclass(frozen=True)
class Metric:
    function: Callable[[Sequence[Prediction]], float]
    totals: totals.Totals  # The same, in the form that a report's statistics need.
    scale: Scale = FRACTION


def load_libraries() -> None:
    """Now rather than with the first score. They take a second, so nothing imports them before it must."""
    for name in ("sklearn.metrics", "scipy.stats"):
        import_module(name)


def _columns(rows: Sequence[Prediction]) -> tuple[list[Any], list[Any]]:
    return [row["label"] for row in rows], [row["prediction"] for row in rows]


def _accuracy(rows: Sequence[Prediction]) -> float:
    from sklearn.metrics import accuracy_score

    return accuracy_score(*_columns(rows))


def _f1(rows: Sequence[Prediction]) -> float:
    """Of the second class, which is the positive one throughout GLUE."""
    from sklearn.metrics import f1_score

    positive = list(rows[0]["scores"])[1]
    return f1_score(*_columns(rows), labels=[positive], average="macro", zero_division=0)


def _macro_f1(rows: Sequence[Prediction]) -> float:
    """Over the classes that the labels have, so that every prediction for a split is judged on the same."""
    from sklearn.metrics import f1_score

    labels, predictions = _classes(rows)
    present = sorted({*labels}) if isinstance(labels, list) else np.flatnonzero(labels.any(axis=0))
    return (
        f1_score(labels, predictions, labels=present, average="macro", zero_division=0)
        if len(present)
        else 0.0
    )


def _micro_f1(rows: Sequence[Prediction]) -> float:
    from sklearn.metrics import f1_score

    return f1_score(*_classes(rows), average="micro", zero_division=0)


def _classes(rows: Sequence[Prediction]) -> tuple[Any, Any]:
    """Lists of classes become a column for each class that is a label or a prediction anywhere."""
    labels, predictions = _columns(rows)
    if not isinstance(labels[0], list):
        return labels, predictions
    from sklearn.preprocessing import MultiLabelBinarizer

    flags = MultiLabelBinarizer().fit_transform([*labels, *predictions])
    # scikit-learn takes a single column for two classes, so it is given twice, which changes no mean.
    flags = np.tile(flags, 2) if flags.shape[1] else np.zeros((len(flags), 2), int)
    return flags[: len(rows)], flags[len(rows) :]


def _exact_match(rows: Sequence[Prediction]) -> float:
    return fmean(row["label"] == row["prediction"] for row in rows)


def _matthews(rows: Sequence[Prediction]) -> float:
    from sklearn.metrics import matthews_corrcoef

    return matthews_corrcoef(*_columns(rows))


def _pearson(rows: Sequence[Prediction]) -> float:
    from scipy.stats import pearsonr

    return pearsonr(*_columns(rows)).statistic if len(rows) > 1 else 0.0


def _spearman(rows: Sequence[Prediction]) -> float:
    from scipy.stats import spearmanr

    return spearmanr(*_columns(rows)).statistic


def _rmse(rows: Sequence[Prediction]) -> float:
    from sklearn.metrics import root_mean_squared_error

    return root_mean_squared_error(*_columns(rows))


def _mae(rows: Sequence[Prediction]) -> float:
    from sklearn.metrics import mean_absolute_error

    return mean_absolute_error(*_columns(rows))


METRICS = {
    "accuracy": Metric(_accuracy, totals.ACCURACY),
    "f1": Metric(_f1, totals.F1),
    "macro_f1": Metric(_macro_f1, totals.MACRO_F1),
    "micro_f1": Metric(_micro_f1, totals.MICRO_F1),
    "exact_match": Metric(_exact_match, totals.ACCURACY),
    "matthews": Metric(_matthews, totals.MATTHEWS),
    "pearson": Metric(_pearson, totals.PEARSON),
    "spearman": Metric(_spearman, totals.SPEARMAN),
    "rmse": Metric(_rmse, totals.RMSE, ERROR),
    "mae": Metric(_mae, totals.MAE, ERROR),
    "perplexity": Metric(texts.perplexity, texts.PERPLEXITY, PERPLEXITY),
    "token_accuracy": Metric(texts.token_accuracy, texts.TOKEN_ACCURACY),
    "bleu": Metric(partial(texts.corpus_score, "bleu"), texts.BLEU, PERCENT),
    "chrf": Metric(partial(texts.corpus_score, "chrf"), texts.CHRF, PERCENT),
}


def score(names: Iterable[str], rows: Sequence[Prediction]) -> dict[str, float]:
    """A correlation with constant predictions is undefined; it scores 0, as Matthews' does by convention."""
    with warnings.catch_warnings(action="ignore"):
        values = {name: float(METRICS[name].function(rows)) for name in names}
    return {name: value if isfinite(value) else 0.0 for name, value in values.items()}


def merit(metrics: Mapping[str, float], main: str) -> tuple[float, float]:
    """Orders evaluations from worst to best: by the main metric, with ties going to the lower loss."""
    return (metrics[main] if scale_of(main).higher_is_better else -metrics[main], -metrics["loss"])


def is_collapsed(rows: Sequence[Prediction]) -> bool:
    """Whether rows with different labels have all got the same prediction."""
    answers, labels = ({str(row[key]) for row in rows} for key in ("prediction", "label"))
    return len(answers) == 1 < len(labels) and rows[0]["prediction"] is not None


def scale_of(name: str) -> Scale:
    return LOSS if name == "loss" else FRACTION if name == MEAN else METRICS[name].scale


def bounds_of(name: str) -> tuple[float, float]:
    """The lowest and the highest score that a metric can give, in points."""
    scale = scale_of(name)
    if not scale.higher_is_better:
        return float(scale.relative), inf
    return -100 if name in ("matthews", "pearson", "spearman") else 0, 100


def totals_of(name: str, row: Prediction) -> totals.Totals:
    """For rows such as this one."""
    if name == "loss":
        return texts.LOSS if "tokens" in row else totals.LOSS
    return METRICS[name].totals


def signatures(names: Iterable[str], rows: Sequence[Prediction]) -> dict[str, str]:
    """What a paper must quote with these scores."""
    return {name: texts.signature(name, rows) for name in names if name in ("bleu", "chrf")}
