"""How sure a prediction is, and what leaving the unsure ones undecided would gain."""

from collections.abc import Mapping
from math import prod
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from pet.metrics.totals import Predictions

_BINS = 10
_FEWEST_IN_A_BIN = 20


def confidence_of(line: Mapping[str, Any]) -> float:
    """Return the chance that the prediction is right. A set of classes must be right as a whole."""
    said, scores = line["prediction"], line["scores"]
    if isinstance(said, list):
        return prod(score if name in said else 1 - score for name, score in scores.items())
    return scores[said]


class Outcomes(NamedTuple):
    """This holds each row's confidence and whether it was right, from the surest row down."""

    confidences: NDArray[np.float64]
    hits: NDArray[np.bool_]

    @classmethod
    def of(cls, rows: Predictions) -> Self:
        confidences = np.array([*map(confidence_of, rows)], float)
        order = np.argsort(-confidences, kind="stable")
        return cls(confidences[order], np.array([row["prediction"] == row["label"] for row in rows])[order])

    def at(self, min_confidence: float) -> tuple[int, int]:
        """Count the rows that are decided at this threshold, and those of them that are right."""
        decided = self.confidences >= min_confidence
        return int(decided.sum()), int(self.hits[decided].sum())

    def bins(self) -> NDArray[np.float64]:
        """Return [bins, 2]: the mean confidence and the accuracy of about equally many rows."""
        count = min(_BINS, max(1, len(self.hits) // _FEWEST_IN_A_BIN))
        return np.array([rows.mean(0) for rows in np.array_split(np.column_stack(self), count)])

    def calibration_error(self) -> float:
        """Return the expected calibration error, which is the mean gap within those bins."""
        return float(np.abs(np.diff(self.bins())).mean())
