"""Context for a score: what is reached without reading the text, and by counting its words."""

import warnings
from collections.abc import Mapping, Sequence
from copy import copy
from importlib.metadata import version
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike

from pet.config.sources import source_fingerprints
from pet.data.cache import cached_value
from pet.data.dataset import Dataset, Split, role_of
from pet.data.rows import Row
from pet.data.splits import cap
from pet.metrics import merit
from pet.tasks import Task, Tasks
from pet.training.evaluation import scored

# The inverse strengths of the penalty, among which validation chooses.
_STRENGTHS = (1.0, 10.0, 100.0)
# These bound a baseline's time and memory, however large the task.
_MOST_ROWS, _MOST_OUTPUTS = 100_000, 5_000_000
_MOST_FEATURES, _MOST_WEIGHTS = 100_000, 2_000_000
_MOST_CHARACTERS = 10_000
# A word, or one character of a script that writes no spaces.
_WORD = r"[\u3040-\u9fff]|[^\W\u3040-\u9fff]+"

_MIXED_NAMES = {"majority": "majority class or mean", "tfidf": "TF-IDF + a linear model"}

Baselines = dict[str, dict[str, Any]]
"""For `majority` and `tfidf`: a `name`, the training `rows` that it saw, and `metrics` by split."""


def baselines_of(tasks: Tasks, dataset: Dataset, cache_dir: str | None) -> Baselines:
    """The same for all methods and seeds, and so computed once. Only those that every task has."""
    each = []
    for part, task in enumerate(tasks):
        splits = {name: split for name, split in dataset.splits.items() if split.part == part}
        config = task.config
        key: list[Any] = [
            config.kind_name,
            config.options,
            config.labels,
            config.standardize,
            config.metric,
            task.metrics,
        ]
        key += [{name: split.fingerprint for name, split in splits.items()}, source_fingerprints(task)]
        each.append(cached_value(cache_dir, [key, version("scikit-learn")], _baselines, task, splits))
    if not tasks.several:
        return each[0]
    together: Baselines = {}
    for baseline in [name for name in each[0] if all(name in own for own in each)]:
        parts = [own[baseline] for own in each]
        metrics = {split: values for own in parts for split, values in own["metrics"].items()}
        together[baseline] = {
            "name": parts[0]["name"] if len({own["name"] for own in parts}) == 1 else _MIXED_NAMES[baseline],
            "rows": sum(own["rows"] for own in parts),
            "metrics": tasks.with_overall(metrics),
        }
    return together


def _baselines(task: Task, splits: Mapping[str, Split]) -> Baselines:
    roles = {role_of(name): name for name in splits}
    train, validation = splits[roles["train"]].rows, roles["validation"]
    held = {name: split.rows for name, split in splits.items() if role_of(name) != "train"}
    if (blind := task.blind_logits(train.labels)) is None:
        return {}
    task, outputs = copy(task), np.size(blind)
    # Any thresholds are the model's, and the majority has none.
    task.fitted = {}
    task.fit(train.labels)
    metrics = {name: _metrics(task, rows, np.tile(blind, (len(rows), 1))) for name, rows in held.items()}
    found = {"majority": {"name": task.baseline_names[0], "rows": len(train), "metrics": metrics}}

    sample = cap(train, min(_MOST_ROWS, _MOST_OUTPUTS // outputs))
    with warnings.catch_warnings(action="ignore"):
        features = _features({"train": sample, **held}, min(_MOST_FEATURES, _MOST_WEIGHTS // outputs))
        trials = []
        for strength in _STRENGTHS if features else ():
            if model := task.linear_model(features["train"], sample.labels, strength):
                # Validation comes first, and calibrates the task for the other splits.
                order = [validation, *(name for name in held if name != validation)]
                trials.append(
                    {n: _metrics(task, held[n], model(features[n]), n == validation) for n in order}
                )
    if trials:
        best = max(trials, key=lambda trial: merit(trial[validation], task.config.metric))
        found["tfidf"] = {"name": task.baseline_names[1], "rows": len(sample), "metrics": best}
    return found


def _metrics(
    task: Task, rows: Sequence[Row], logits: ArrayLike, calibrates: bool = False
) -> dict[str, float]:
    answers = torch.tensor(np.asarray(logits), dtype=torch.float32).unbind()
    return scored(task, rows, answers, calibrates).metrics


def _features(splits: Mapping[str, Sequence[Row]], most: int) -> dict[str, Any]:
    """TF-IDF of words and pairs of words, with those of a second text apart. Empty if there are no words."""
    from scipy.sparse import hstack
    from sklearn.feature_extraction.text import TfidfVectorizer

    blocks = []
    for side in ("text", "text_pair"):
        words = TfidfVectorizer(ngram_range=(1, 2), token_pattern=_WORD, sublinear_tf=True, max_features=most)
        texts = {
            name: [(getattr(row, side) or "")[:_MOST_CHARACTERS] for row in rows]
            for name, rows in splits.items()
        }
        try:
            block = {"train": words.fit_transform(texts.pop("train"))}
        except ValueError:
            continue
        blocks.append(block | {name: words.transform(own) for name, own in texts.items()})
    return {name: hstack([block[name] for block in blocks], format="csr") for name in splits if blocks}
