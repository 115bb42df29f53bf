"""Context for a score: what is reached without reading the text, by counting its words, and by the probe."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pet.data.cache import cached
from pet.data.dataset import role_of
from pet.data.row_store import Rows
from pet.data.rows import Row
from pet.data.splits import cap
from pet.errors import first_line
from pet.job.linear_models import best_by_metric, chosen_on_validation, metrics_of
from pet.job.plan import Plan
from pet.job.probe import Probe
from pet.runs.result import Baseline
from pet.system.logs import log
from pet.tasks import Task
from pet.terminal.progress import working_on

# The inverse strengths of the penalty, among which validation chooses.
_STRENGTHS = (1.0, 10.0, 100.0)
# These bound a baseline's time and memory, however large the task.
_MOST_ROWS, _MOST_OUTPUTS = 100_000, 5_000_000
_MOST_FEATURES, _MOST_WEIGHTS = 100_000, 2_000_000
_MOST_CHARACTERS = 10_000
# This matches a word, or one character of a script that writes no spaces.
_WORD = r"[\u3040-\u9fff]|[^\W\u3040-\u9fff]+"

_MIXED_NAMES = {
    "majority": "majority class or mean",
    "tfidf": "TF-IDF + a linear model",
    "probe": "frozen embeddings + a linear model",
}


def fit_baselines(plan: Plan, probes: Sequence[Probe | None]) -> dict[str, Baseline]:
    try:
        with working_on("Fitting the baselines"):
            found = _of_all_tasks(plan, probes)
            return {key: Baseline(**values) for key, values in found.items()}
    except Exception as error:  # Whatever it is, it must not cost a run that has trained.
        log.warning(f"The report will have no baselines: fitting them failed ({first_line(error)}).")
        return {}


def _of_all_tasks(plan: Plan, probes: Sequence[Probe | None]) -> dict[str, Any]:
    """Return the baselines that every task has. They are the same for all methods and seeds."""
    tasks, dataset, each = plan.tasks, plan.dataset, []
    for index, (task, probe) in enumerate(zip(tasks, probes, strict=True)):
        splits = {name: split.rows for name, split in dataset.splits.items() if split.task_index == index}
        own = cached(plan.config.data.cache_dir, _baselines, task.before_training(), splits)
        each.append(own | ({"probe": probe["baseline"]} if probe else {}))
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
    train = splits[roles["train"]]
    held = {name: rows for name, rows in splits.items() if role_of(name) != "train"}
    task.fit(train.labels)
    if (blind := task.blind_logits(train.labels)) is None:
        return {}
    outputs = np.size(blind)
    metrics = {name: metrics_of(task, rows, np.tile(blind, (len(rows), 1))) for name, rows in held.items()}
    found = {"majority": {"name": task.baseline_names[0], "rows": len(train), "metrics": metrics}}

    sample = cap(train, min(_MOST_ROWS, _MOST_OUTPUTS // outputs))
    features = _features({"train": sample, **held}, min(_MOST_FEATURES, _MOST_WEIGHTS // outputs))
    models = (task.linear_model(features["train"], sample.labels, strength) for strength in _STRENGTHS)
    if features and (best := chosen_on_validation(task, models, best_by_metric, features, held)):
        found["tfidf"] = {"name": task.baseline_names[1], "rows": len(sample), "metrics": best[1]}
    return found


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
