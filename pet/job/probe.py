"""The linear probe of the frozen model's embeddings: a baseline, and the start of every method's head.

A head that starts fitted sends the backbone no gradients of random errors, which would distort the pretrained
features (Kumar et al. 2022). The probe is the same for all methods and seeds, so a study fits it once.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from pet.data.batches import Examples, label_tensor
from pet.data.splits import cap
from pet.data.tokens import Tokens
from pet.errors import Diverged
from pet.job.frozen import once_for_all_runs, stop_if_asked
from pet.job.linear_models import chosen_on_validation, simplest_by_loss
from pet.job.preparation import Preparation
from pet.models.model import Model
from pet.models.probing import giving_features, layers_of, pass_states_on, set_probe
from pet.system.logs import log
from pet.tasks import Inference, Task, Tasks
from pet.training.evaluation import infer_all
from pet.training.strategies import Strategy

Probe = dict[str, Any]
"""A probe has the last layer's `weight` and `bias`, the fields of a `Baseline` under `baseline`, and under
`explains` the share of the validation loss that it saves over not reading the text."""

_MOST_ROWS = 10_000
_STRENGTHS = (1.0, 10.0, 100.0, 1000.0)  # These are the inverse strengths of the penalty.
_LEAST_EXPLAINED = 0.1  # From a weaker probe, minilm learns MRPC more slowly than from a fresh head.
# A prefix gives the probe of roberta-base on STS-B five times the loss of not reading the text, and 40 steps
# then learn nothing. After a smaller change, the shared probe trains better than a new one.
_MISLEADING = -1.0
_SHORT_RUN = 1000  # A run of up to so many steps starts from the probe as it was fitted.


@dataclass(frozen=True)
class _Layer:
    weight: NDArray[Any]
    bias: NDArray[Any]

    def __call__(self, features: NDArray[Any]) -> NDArray[Any]:
        return features @ self.weight.T + self.bias


def fit_probes(prepared: Preparation, strategy: Strategy) -> list[Probe | None]:
    """Return each task's probe, if it has one."""
    plan = prepared.plan
    if prepared.recipe.loader.head_init != "probe":
        return [None for _ in plan.tasks]
    doing = "Fitting a linear probe to the frozen embeddings"
    return once_for_all_runs(prepared, strategy, doing, _fit_all, plan.tasks, prepared.examples)


def suited_to_method(
    prepared: Preparation, strategy: Strategy, probes: list[Probe | None]
) -> list[Probe | None]:
    """Fit a probe anew if attaching the method changes the embeddings so much that it misleads."""
    plan = prepared.plan
    if prepared.recipe.method.starts_as_pretrained or not any(map(_is_strong, probes)):
        return probes
    names = [*plan.tasks.splits("train"), *plan.tasks.splits("validation")]
    arguments = plan.tasks, {name: prepared.examples[name] for name in names}, probes
    doing = "Trying the probe on the embeddings that the method starts with"
    suited = once_for_all_runs(prepared, strategy, doing, _refit_all, *arguments, with_method=True)
    if suited != probes:
        log.info("The method changes the embeddings too much for the probe, which is therefore fitted anew.")
    return suited


def start_heads(model: Model, tasks: Tasks, probes: Sequence[Probe | None], steps: int) -> None:
    """Set each head to its probe, unless that is too weak to train from.

    A probe is surer of the rows that it was fitted to than of new ones, so most of them would send no
    gradient. A run that has the steps to regain that confidence starts with less of it.
    """
    for index, probe in enumerate(probes):
        if probe and steps and not _is_strong(probe):
            log.info("The frozen embeddings say little about the labels, so the head starts fresh.")
        elif probe:
            scale = max(tasks[index].least_probe_scale, _SHORT_RUN / max(steps, _SHORT_RUN))
            set_probe(model, index, np.multiply(scale, probe["weight"]), np.multiply(scale, probe["bias"]))


def _is_strong(probe: Probe | None) -> bool:
    return probe is not None and probe["explains"] >= _LEAST_EXPLAINED


def _fit_all(strategy: Strategy, tasks: Tasks, examples: Mapping[str, Examples]) -> list[Probe | None]:
    heads = strategy.model.heads
    return [_fit(strategy, tasks, examples, n) if head.has_probe else None for n, head in enumerate(heads)]


def _refit_all(
    strategy: Strategy, tasks: Tasks, examples: Mapping[str, Examples], probes: Sequence[Probe | None]
) -> list[Probe | None]:
    return [_fit(strategy, tasks, examples, n, p) if _is_strong(p) else p for n, p in enumerate(probes)]


def _fit(
    strategy: Strategy, tasks: Tasks, examples: Mapping[str, Examples], index: int, given: Probe | None = None
) -> Probe | None:
    """Fit a probe to this model's embeddings, unless the given one does well enough on them."""
    model, group = strategy.model, strategy.group
    held: dict[str, Any] = {name: own.rows for name, own in examples.items() if own.task_index == index}
    task, train = tasks[index].before_training(), examples[name := tasks.splits("train")[index]]
    task.fit((rows := held.pop(name)).labels)
    if len(rows) > _MOST_ROWS:
        rows = cap(rows, _MOST_ROWS)
        train = Examples(
            rows, Tokens.of(task.encode(model.passes.tokenizer, [*rows], model.max_length)), index
        )

    def features_of(examples: Examples) -> NDArray[np.float64]:
        vectors, _ = infer_all(
            strategy, lambda batch: Inference(model(batch)), examples, stop_if_asked(group)
        )
        if not (features := torch.stack(vectors).double()).isfinite().all():
            raise Diverged(0)
        return features.numpy()

    def explained_by(layer: _Layer) -> float:
        validation = tasks.splits("validation")[index]
        return _explained(task, rows.labels, held[validation].labels, layer(features[validation]))

    pass_states_on(model, index)
    with giving_features(model, index):
        features = {name: features_of(examples[name]) for name in held}
        if given:
            explains = explained_by(_Layer(np.array(given["weight"]), np.array(given["bias"])))
            if group.broadcast(explains > _MISLEADING):
                return given
        own = features_of(train)
    probe: Probe | None = None
    if group.is_main:
        labels, has_bias = rows.labels, layers_of(model, index)[-1].bias is not None
        layers = (_fitted_layer(task, own, labels, strength, has_bias) for strength in _STRENGTHS)
        # A probe that has fitted noise has large weights, which would hold the backbone to that noise.
        if found := chosen_on_validation(task, layers, simplest_by_loss, features, held):
            name = task.baseline_names[1].replace("TF-IDF", "frozen embeddings")
            probe = {key: values.tolist() for key, values in vars(found[0]).items()}
            probe["baseline"] = {"name": name, "rows": len(train), "metrics": found[1]}
            probe["explains"] = explained_by(found[0])
    return group.broadcast(probe)


def _explained(task: Task, trained_on: Sequence[Any], labels: Sequence[Any], logits: NDArray[Any]) -> float:
    """Leave out the rows of classes that train lacks, whose loss would hide all that the probe knows."""
    seen = {name for label in trained_on for name in task.classes_of(label)}
    known = [place for place, label in enumerate(labels) if seen.issuperset(task.classes_of(label))]
    if not known:
        return 0.0
    blind = np.tile(np.asarray(task.blind_logits(trained_on)), (len(known), 1))
    right = label_tensor([labels[place] for place in known])
    own, most = (task.loss(torch.tensor(each).float(), right).item() for each in (logits[known], blind))
    return 1 - own / most if most else 0.0


def _fitted_layer(
    task: Task, features: NDArray[Any], labels: Sequence[Any], strength: float, has_bias: bool
) -> _Layer | None:
    """Fit the task's linear model to centred features, and write it as a layer on the features as they are.

    A feature's scale is its root mean square and not its spread, because the noise of dropout is in
    proportion to that. Without a bias, the direction of the mean serves as the constant input.
    """
    width, mean = features.shape[1], features.mean(0)
    scale = np.sqrt(width * np.square(features).mean(0)) + 1e-12
    constant = np.zeros(width) if has_bias else mean / scale**2 / (mean / scale**2 @ mean)
    ones = features @ constant + has_bias
    if not (model := task.linear_model((features - np.outer(ones, mean)) / scale, labels, strength)):
        return None
    bias = np.asarray(model(np.zeros((1, width))))[0]
    weight = (np.asarray(model(np.eye(width))) - bias).T / scale
    bias = bias - weight @ mean
    return _Layer(weight + np.outer(bias, constant), bias * has_bias)
