"""Context for a score: what is reached without reading the text, and by counting its words."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike

from pet.data.batches import label_tensor
from pet.data.cache import cached
from pet.data.dataset import Dataset, role_of
from pet.data.row_store import Rows
from pet.data.rows import Row
from pet.data.splits import cap
from pet.errors import first_line
from pet.job.plan import Plan
from pet.metrics import merit
from pet.runs.result import Baseline
from pet.system.logs import log
from pet.tasks import Task, Tasks
from pet.terminal.progress import working_on
from pet.training.evaluation import scored

# The inverse strengths of the penalty, among which validation chooses.
_STRENGTHS = (1.0, 10.0, 100.0)
# These bound a baseline's time and memory, however large the task.
_MOST_ROWS, _MOST_OUTPUTS = 100_000, 5_000_000
_MOST_FEATURES, _MOST_WEIGHTS = 100_000, 2_000_000
_MOST_CHARACTERS = 10_000
# This matches a word, or one character of a script that writes no spaces.
_WORD = r"[\u3040-\u9fff]|[^\W\u3040-\u9fff]+"

_MIXED_NAMES = {"majority": "majority class or mean", "tfidf": "TF-IDF + a linear model"}


def fit_baselines(plan: Plan) -> dict[str, Baseline]:
    try:
        with working_on("Fitting the baselines"):
            found = _of_all_tasks(Tasks(plan.config.task), plan.dataset, plan.config.data.cache_dir)
            return {key: Baseline(**values) for key, values in found.items()}
    except Exception as error:  # Whatever it is, it must not cost a run that has trained.
        log.warning(f"The report will have no baselines: fitting them failed ({first_line(error)}).")
        return {}


def _of_all_tasks(tasks: Tasks, dataset: Dataset, cache_dir: str | None) -> dict[str, Any]:
    """Return the baselines that every task has. They are the same for all methods and seeds."""
    each = []
    for index, task in enumerate(tasks):
        splits = {name: split.rows for name, split in dataset.splits.items() if split.task_index == index}
        each.append(cached(cache_dir, _baselines, task, splits))
    if not tasks.several:
        return each[0]
    together = {}
    for baseline in [name for name in each[0] if all(name in own for own in each)]:
        parts = [own[baseline] for own in each]
        metrics = {split: values for own in parts for split, values in own["metrics"].items()}
        together[baseline] = {
            "name": parts[0]["name"] if len({own["name"] for own in parts}) == 1 else _MIXED_NAMES[baseline],
            "rows": sum(own["rows"] for own in parts),
            "metrics": tasks.with_overall(metrics),
        }
    return together


def _baselines(task: Task, splits: Mapping[str, Rows]) -> dict[str, Any]:
    roles = {role_of(name): name for name in splits}
    train, validation = splits[roles["train"]], roles["validation"]
    held = {name: rows for name, rows in splits.items() if role_of(name) != "train"}
    task.fit(train.labels)
    if (blind := task.blind_logits(train.labels)) is None:
        return {}
    outputs = np.size(blind)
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


def _metrics(task: Task, rows: Rows, logits: ArrayLike, calibrates: bool = False) -> dict[str, float]:
    outputs = torch.tensor(np.asarray(logits), dtype=torch.float32)
    loss = task.loss(outputs, label_tensor(rows.labels)).item() / len(rows)
    return scored(task, rows, outputs.unbind(), loss, task.metrics, calibrates).metrics


def _features(splits: Mapping[str, Sequence[Row]], most: int) -> dict[str, Any]:
    """Compute TF-IDF of words and word pairs, with a second text's apart. Texts without words give none."""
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
