"""One number for each text or pair of texts."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from pet.data.cells import Cells
from pet.models.heads import ClassificationHead, TaskHead
from pet.tasks.task import KindOptions, LinearModel, Task

if TYPE_CHECKING:
    from torch import Tensor

_STRATA = 5
_ROWS_PER_STRATUM = 10  # With at least so many, each stratum can spare one for every split.


@dataclass(frozen=True)
class RegressionOptions(KindOptions):
    standardize: bool = False


class Regression(Task):
    settings_class = RegressionOptions
    usual_metrics: ClassVar[Sequence[str]] = ["pearson", "spearman", "rmse"]
    baseline_names: ClassVar[Sequence[str]] = ["mean of the labels", "TF-IDF + ridge regression"]

    def possible_metrics(self) -> list[str]:
        return [*self.usual_metrics, "mae"]

    def find_label(self, cells: Cells) -> float | None:
        return None if cells.label() is None else cells.number(cells.label_column, "task.label")

    def read_label(self, value: float) -> float:
        if abs(value) > 1e18:
            raise ValueError(f"the label {value:g} is too large to be squared. Use another unit.")
        # The hub stores 3.643 in 32 bits, as 3.6429998874664307. Both must read the same.
        return float(str(np.float32(value)))

    def strata(self, labels: Sequence[float]) -> Sequence[int]:
        count = min(_STRATA, len(labels) // _ROWS_PER_STRATUM) or 1
        edges = np.quantile(labels, np.arange(1, count) / count, method="lower")
        return np.searchsorted(edges, labels).tolist()

    def head(self) -> TaskHead:
        settings = {"problem_type": "regression", "id2label": {0: "score"}, "label2id": {"score": 0}}
        return ClassificationHead(settings=settings, pairs=bool(self.config.text_pair))

    def fit(self, labels: Sequence[float]) -> None:
        """Standardize the labels. A new head's outputs are near 0, and could never reach prices."""
        if self.settings.standardize:
            self.fitted = {"mean": float(np.mean(labels)), "sd": float(np.std(labels)) or 1.0}

    @property
    def _scale(self) -> tuple[float, float]:
        return self.fitted.get("mean", 0.0), self.fitted.get("sd", 1.0)

    def loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        mean, sd = self._scale
        return (logits[:, 0] - (labels - mean) / sd).square().sum()

    def prediction(self, logits: Tensor, label: float | None) -> dict[str, Any]:
        mean, sd = self._scale
        return {"prediction": mean + sd * logits.item(), "label": label}

    def submitted(self, prediction: float) -> str:
        low, high = self.config.submission.range or (prediction, prediction)
        return f"{min(max(prediction, low), high):.3f}"

    def in_label_units(self, weight: Tensor, bias: Tensor | None) -> None:
        if self.fitted:
            if bias is None:
                raise ValueError(
                    "its head has no bias to take the labels' mean; train with task.standardize=false"
                )
            weight.mul_(self.fitted["sd"])
            bias.mul_(self.fitted["sd"]).add_(self.fitted["mean"])

    def wrongness(self, prediction: Mapping[str, Any]) -> float | None:
        return abs(prediction["prediction"] - prediction["label"]) or None

    def blind_logits(self, labels: Sequence[float]) -> ArrayLike:
        mean, sd = self._scale
        return [(np.mean(labels) - mean) / sd]

    def linear_model(self, features: Any, labels: Sequence[float], strength: float) -> LinearModel:
        from sklearn.linear_model import Ridge

        mean, sd = self._scale
        model = Ridge(alpha=1 / strength).fit(features, (np.array(labels) - mean) / sd)
        return lambda rows: model.predict(rows)[:, None]
