"""A user's own metric: a function of `(labels, predictions)`, named as `module.function`.

A report never imports it. So a run records which way is better, and how much each row moves the score.
"""

import inspect
import re
from collections.abc import Callable, Sequence
from functools import cache
from importlib import import_module
from itertools import cycle, islice
from math import isfinite
from pathlib import Path
from typing import Any

import numpy as np

from pet.errors import UserError, first_line
from pet.metrics.tags import has_tags
from pet.metrics.totals import Array, Predictions
from pet.system.files import file_fingerprint

_MOST_BLOCKS = 500  # A jackknife calls the function once for each.


def is_own(name: str) -> bool:
    return "." in name


def needs_trust(name: str) -> bool:
    """Say whether to compute this metric could run any code. scikit-learn's metrics only compute."""
    return is_own(name) and not re.fullmatch(r"sklearn\.metrics\.[a-z]\w*_(score|error|loss|deviance)", name)


@cache
def _imported(name: str) -> tuple[Callable[..., Any], Path, str]:
    module, _, leaf = name.rpartition(".")
    try:
        function = getattr(imported := import_module(module), leaf)
        path = Path(inspect.getfile(imported))
        return function, path, file_fingerprint(path)
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise UserError(
            f"The metric {name} can't be imported ({first_line(error)}). "
            "Write it as module.function, and pass the module's folder with --config-dir."
        ) from error


def source_fingerprint(name: str) -> str:
    _, path, fingerprint = _imported(name)
    if file_fingerprint(path) != fingerprint:
        raise UserError(f"{path} has changed since it was run. Start Python again.")
    return fingerprint


def own_score(name: str, rows: Predictions) -> float:
    """Call the function. If it has a parameter `scores`, that gets each row's scores by class."""
    function = _imported(name)[0]
    try:
        takes_scores = "scores" in inspect.signature(function).parameters
        scores = {"scores": [row["scores"] for row in rows]} if takes_scores else {}
        return float(function([row["label"] for row in rows], [row["prediction"] for row in rows], **scores))
    except Exception as error:  # It is the user's code.
        raise UserError(
            f"The metric {name} failed ({type(error).__name__}: {first_line(error)}). "
            "It must take a list of labels and a list of predictions, and return a number."
        ) from error


def best_and_worse(name: str, rows: Predictions) -> tuple[float, float]:
    """Score these rows, whose answers are right, and the same answers given to the wrong rows."""

    def answering(answers: Sequence[Any]) -> float:
        lines = [{**row, "prediction": answer} for row, answer in zip(rows, answers, strict=True)]
        for line in filter(has_tags, lines):
            line["prediction"] = [*islice(cycle(line["prediction"]), len(line["label"]))]
        for line in (line for line in lines if "scores" in line):
            named = line["prediction"] if isinstance(line["prediction"], list) else [line["prediction"]]
            line["scores"] = {key: float(key in named) for key in line["scores"]}
        return own_score(name, lines)

    rows = sorted(rows, key=lambda row: str(row["label"]))
    right, half = [row["prediction"] for row in rows], len(rows) // 2
    best, worse = answering(right), answering(right[half:] + right[:half])
    if not isfinite(best) or not (best > worse or best < worse):
        raise UserError(
            f"The metric {name} gives {best:g} for right answers and {worse:g} for shuffled ones, "
            "so pet can't tell which way is better. Use it under task.metrics, or choose another."
        )
    return best, worse


def influence(name: str, rows: Predictions, groups: Sequence[int]) -> Array:
    """Return what `jackknife` does, by leaving out blocks of whole groups. A block's first row has it all."""
    blocks = np.array(groups) % _MOST_BLOCKS
    numbers, firsts = np.unique(blocks, return_index=True)
    found = np.zeros(len(rows))
    if len(numbers) > 1:
        rests = ([rows[place] for place in np.flatnonzero(blocks != number).tolist()] for number in numbers)
        without = np.array([own_score(name, rest) for rest in rests])
        without[~np.isfinite(without)] = 0
        found[firsts] = (len(numbers) - 1) / len(numbers) * len(rows) * (without.mean() - without)
    return found
