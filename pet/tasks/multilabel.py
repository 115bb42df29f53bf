"""Any number of classes for each text or pair of texts. Each has a threshold, chosen on validation."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pet.config.task import TaskConfig, column_names
from pet.config.values import Text
from pet.data.cells import Cells
from pet.data.spelling import as_list, is_blank, is_formula_error, label_key, readings
from pet.errors import UserError
from pet.models.heads import ClassificationHead, TaskHead
from pet.tasks.calibration import calibrate_layer, calibrated, fit_temperature
from pet.tasks.classes import Classes
from pet.tasks.task import KindOptions, LinearModel, Task

if TYPE_CHECKING:
    from torch import Tensor

FLAGS = dict.fromkeys(["1", "true", "yes", "y", "x"], True) | dict.fromkeys(
    ["0", "false", "no", "n", ""], False
)


@dataclass(frozen=True)
class MultiLabelOptions(KindOptions):
    separator: Text | None = None

    outside_identity: ClassVar[Collection[str]] = ["separator"]


class MultiLabel(Task):
    settings_class = MultiLabelOptions
    takes_label_columns = True
    usual_metrics: ClassVar[Sequence[str]] = ["macro_f1", "micro_f1", "exact_match"]

    def __init__(self, config: TaskConfig) -> None:
        self.classes = Classes(config)
        self.names = self.classes.names
        if len(columns := column_names(config.label)) not in (1, len(self.names)):
            raise UserError(
                f"task.labels must have a name for each of the {len(columns)} columns in task.label."
            )
        super().__init__(config)

    def possible_metrics(self) -> list[str]:
        return [*self.usual_metrics, *self.classes.ranking_metrics]

    def find_label(self, cells: Cells) -> list[Any] | None:
        if len(columns := column_names(self.config.label)) > 1:
            flags = (_is_set(cells.value(column, "task.label"), column) for column in columns)
            return list(compress(self.names, flags))
        value = cells.value(cells.label_column, "task.label")
        if isinstance(value, str) and is_blank(value):
            cells.remark("An empty cell was read as a row with none of the labels")
            return []
        if is_blank(value) or is_formula_error(value):
            return None
        items = labels_in(value, self.settings.separator)
        # With classes that are numbers or go by them, such a list names those.
        has_words = not (self.config.spellings or readings(self.names[0]))
        if has_words and len(items) == len(self.names) and are_flags(items):
            return list(compress(self.names, (FLAGS[label_key(item)] for item in items)))
        return items

    def read_label(self, value: Sequence[Any]) -> tuple[int, ...]:
        return tuple(sorted({*map(self.classes.number_of, value)}))

    def strata(self, labels: Sequence[tuple[int, ...]]) -> Sequence[int]:
        """Return each row's rarest class."""
        counts = Counter(number for label in labels for number in label)
        return [min(label, key=counts.__getitem__, default=-1) for label in labels]

    def classes_of(self, label: tuple[int, ...]) -> Sequence[str]:
        return [self.names[number] for number in label]

    def head(self) -> TaskHead:
        settings = self.classes.head_settings("multi_label_classification")
        return ClassificationHead(settings=settings, pairs=bool(self.config.text_pair))

    def calibrate(self, logits: Tensor, labels: Sequence[tuple[int, ...]]) -> None:
        from torch.nn.functional import logsigmoid

        flags = self._flags(labels)
        signs = logits.new_tensor(2.0 * flags - 1)
        self.fitted = {
            "temperature": fit_temperature(logits, lambda scaled: -logsigmoid(signs * scaled).sum())
        }
        columns = zip(self.names, calibrated(logits, self.fitted).sigmoid().numpy().T, flags.T, strict=True)
        self.fitted["thresholds"] = {name: best_threshold(scores, truth) for name, scores, truth in columns}

    def in_label_units(self, weight: Tensor, bias: Tensor | None) -> None:
        calibrate_layer(weight, bias, self.fitted)

    def loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Take a row's loss as the mean over the classes, as transformers does."""
        from torch.nn.functional import binary_cross_entropy_with_logits

        flags = logits.new_zeros(len(logits), len(self.names) + 1).scatter_(1, labels + 1, 1.0)[:, 1:]
        return binary_cross_entropy_with_logits(logits, flags, reduction="sum") / len(self.names)

    def prediction(self, logits: Tensor, label: tuple[int, ...] | None) -> dict[str, Any]:
        chances = calibrated(logits, self.fitted).sigmoid().tolist()
        thresholds = self.fitted.get("thresholds", {})
        said = tuple(n for n, name in enumerate(self.names) if chances[n] > thresholds.get(name, 0.5))
        return {
            "prediction": self.classes_of(said),
            "label": None if label is None else self.classes_of(label),
            "scores": self.classes.scores(chances, [*said, *(label or ())]),
        }

    def wrongness(self, prediction: Mapping[str, Any]) -> float | None:
        said, scores = prediction["prediction"], prediction["scores"]
        wrong = {*said} ^ {*prediction["label"]}
        return max((scores[name] if name in said else 1 - scores[name] for name in wrong), default=None)

    def blind_logits(self, labels: Sequence[tuple[int, ...]]) -> ArrayLike:
        counts = self._flags(labels).sum(axis=0)
        return np.log((counts + 0.5) / (len(labels) - counts + 0.5))

    def linear_model(self, features: Any, labels: Sequence[tuple[int, ...]], strength: float) -> LinearModel:
        from sklearn.linear_model import LogisticRegression

        weights, biases = np.zeros((features.shape[1], len(self.names))), np.array(self.blind_logits(labels))
        for number, truth in enumerate(self._flags(labels).T):
            if 0 < truth.sum() < len(truth):
                model = LogisticRegression(C=strength, solver="liblinear", random_state=0).fit(
                    features, truth
                )
                weights[:, number], biases[number] = model.coef_[0], model.intercept_[0]
        return lambda rows: rows @ weights + biases

    def _flags(self, labels: Sequence[tuple[int, ...]]) -> NDArray[np.bool_]:
        flags = np.zeros((len(labels), len(self.names)), bool)
        for row, label in enumerate(labels):
            flags[row, list(label)] = True
        return flags


def labels_in(value: Any, separator: str | None) -> list[Any]:
    items = as_list(value)
    if items is None:
        items = value.split(separator) if separator and isinstance(value, str) else [value]
    return [item for item in items if not is_blank(item)]


def are_flags(items: Sequence[Any]) -> bool:
    return len(items) > 1 and {*map(label_key, items)} <= {"0", "1", "false", "true"}


def best_threshold(scores: NDArray[np.float64], truth: NDArray[np.bool_]) -> float:
    """Maximise F1, by 0.5 if that does as well as any, or else midway between two neighbouring scores."""
    if not truth.any() or not np.isfinite(scores).all():
        return 0.5
    levels = np.unique(np.append(scores, 0.0))
    candidates = np.append(0.5, (levels[:-1] + levels[1:]) / 2)
    said, hits = (
        len(part) - np.sort(part).searchsorted(candidates, "right") for part in (scores, scores[truth])
    )
    f1 = 2 * hits / (said + truth.sum())
    return float(min(candidates[f1 == f1.max()], key=lambda threshold: abs(threshold - 0.5)))


def _is_set(value: Any, column: str) -> bool:
    if (flag := FLAGS.get("" if is_blank(value) else label_key(value))) is None:
        raise ValueError(f"'{column}' must be 1 or 0, not {value!r:.40}. Fix or remove the row.")
    return flag
