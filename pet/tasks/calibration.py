"""Temperature scaling (Guo et al. 2017): one number divides the logits, so that scores are chances."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from math import exp
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch import Tensor

_WIDEST_LOG = 5.0


def fit_temperature(logits: Tensor, summed_loss: Callable[[Tensor], Tensor]) -> float:
    """Return the likeliest temperature, under a standard normal prior on its logarithm.

    Without the prior, a few validation rows that are all right would make every score 0 or 1.
    """
    from scipy.optimize import minimize_scalar

    if not logits.isfinite().all():
        return 1.0

    def cost(log: float) -> float:
        return float(summed_loss(logits.double() / exp(log))) + log**2 / 2

    return exp(minimize_scalar(cost, bounds=(-_WIDEST_LOG, _WIDEST_LOG), options={"xatol": 1e-8}).x)


def calibrated(logits: Tensor, fitted: Mapping[str, Any]) -> Tensor:
    """Divide by the temperature, which a run of 0.1.0 lacks."""
    return logits.double() / fitted.get("temperature", 1.0)


def calibrate_layer(weight: Tensor, bias: Tensor | None, fitted: Mapping[str, Any]) -> None:
    """Change an output layer so that it gives calibrated logits by itself."""
    for tensor in [weight] if bias is None else [weight, bias]:
        tensor.copy_(calibrated(tensor, fitted))
