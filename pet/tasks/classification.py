"""One class for each text or pair of texts."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from pet.config.task import TaskConfig
from pet.models.heads import ClassificationHead, TaskHead
from pet.tasks.calibration import calibrate_layer, calibrated, fit_temperature
from pet.tasks.classes import Classes
from pet.tasks.task import LinearModel, Task

if TYPE_CHECKING:
    from torch import Tensor

_NEVER = -30.0  # A class that train lacks gets this logit.


class Classification(Task):
    usual_metrics: ClassVar[Sequence[str]] = ["macro_f1", "accuracy"]
    least_probe_scale: ClassVar[float] = 1 / 3

    def __init__(self, config: TaskConfig) -> None:
        self.classes = Classes(config)
        self.names = self.classes.names
        super().__init__(config)

    def possible_metrics(self) -> list[str]:
        binary = ["f1"] if len(self.names) == 2 else []
        return ["accuracy", "macro_f1", "matthews", *binary, *self.classes.ranking_metrics]

    def read_label(self, value: Any) -> int:
        return self.classes.number_of(value)

    def strata(self, labels: Sequence[int]) -> Sequence[int]:
        return labels

    def classes_of(self, label: int) -> Sequence[str]:
        return [self.names[label]]

    def head(self) -> TaskHead:
        settings = self.classes.head_settings("single_label_classification")
        return ClassificationHead(settings=settings, pairs=bool(self.config.text_pair))

    def calibrate(self, logits: Tensor, labels: Sequence[int]) -> None:
        rows, own = range(len(labels)), [*labels]
        temperature = fit_temperature(logits, lambda scaled: -scaled.log_softmax(-1)[rows, own].sum())
        self.fitted = self.fitted | {"temperature": temperature}

    def in_label_units(self, weight: Tensor, bias: Tensor | None) -> None:
        calibrate_layer(weight, bias, self.fitted)

    def loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        from torch.nn.functional import cross_entropy

        return cross_entropy(logits, labels, reduction="sum")

    def prediction(self, logits: Tensor, label: int | None) -> dict[str, Any]:
        return {
            "prediction": self.names[int(logits.argmax())],
            "label": None if label is None else self.names[label],
            "scores": self.classes.scores(
                calibrated(logits, self.fitted).softmax(-1).tolist(), [] if label is None else [label]
            ),
        }

    def submitted(self, prediction: str) -> str | int:
        form = self.config.submission.labels
        return {"names": prediction, "lower_case": prediction.lower()}.get(form, self.names.index(prediction))

    def wrongness(self, prediction: Mapping[str, Any]) -> float | None:
        answer = prediction["prediction"]
        return None if answer == prediction["label"] else prediction["scores"][answer]

    def blind_logits(self, labels: Sequence[int]) -> ArrayLike:
        return np.log(np.bincount(labels, minlength=len(self.names)) + 0.5)

    def linear_model(self, features: Any, labels: Sequence[int], strength: float) -> LinearModel | None:
        from sklearn.linear_model import LogisticRegression

        if len({*labels}) < 2:
            return None
        # Macro-F1 counts a rare class as much as a common one, and so must a fair baseline.
        weights = "balanced" if self.config.metric in ("macro_f1", "matthews") else None
        model = LogisticRegression(C=strength, class_weight=weights, max_iter=200).fit(features, labels)
        matrix, biases = np.zeros((len(self.names), features.shape[1])), np.full(len(self.names), _NEVER)
        # For two classes, scikit-learn gives only the difference of the logits.
        shares = np.array([[-0.5], [0.5]]) if len(model.classes_) == 2 else np.eye(len(model.classes_))
        matrix[model.classes_], biases[model.classes_] = shares @ model.coef_, shares @ model.intercept_
        return lambda rows: rows @ matrix.T + biases
