"""What defines an experiment. Its hash is a run's identity, which no release may change."""

from __future__ import annotations

from typing import Any

from pet.config.schema import Config
from pet.config.sources import source_fingerprints
from pet.config.task import TaskConfig
from pet.config.typed import as_plain
from pet.files import fingerprint
from pet.hardware.devices import Hardware
from pet.methods import Method
from pet.models.build import Build
from pet.models.checkpoint import GENERATION, Checkpoint
from pet.tasks import Material, Tasks
from pet.training.recipe import Recipe


def identity_of(spec: dict[str, Any]) -> str:
    return fingerprint([spec])[:12]


def spec_of(
    config: Config,
    method: Method,
    tasks: Tasks,
    material: Material,
    checkpoint: Checkpoint,
    hardware: Hardware,
    recipe: Recipe,
) -> dict[str, Any]:
    """A key added here must be left out while it has the value that gives the behaviour from before it."""
    train_keys = "steps batch_size schedule warmup max_grad_norm eval_every patience min_steps select"
    train_keys += " sampler" * (recipe.sampler != "random") + " duplicates" * (recipe.duplicates > 1)
    train = {key: getattr(recipe, key) for key in train_keys.split()}
    train |= {"max_grad_norms": recipe.max_grad_norms} if recipe.max_grad_norms else {}
    train |= {} if recipe.cut is None else {"cut": recipe.cut}
    train |= {"regime": [*map(as_plain, recipe.legs[1:])]} if recipe.legs[1:] else {}
    by_content = any(task.splits_by_content for task in config.task.parts)
    writes = tasks.head_shapes[0].writing
    overrides = {key: value for key, value in checkpoint.overrides.items() if key != GENERATION or writes}
    return {
        "seed": config.seed,
        "task": _task_spec(config.task),
        "data": {
            # As they are before data.fold and data.drop, so that a setting's runs have the same.
            "rows": material.fingerprints,
            "max_length": config.data.max_length,
            "max_train_rows": config.data.max_train_rows,
            "max_eval_rows": config.data.max_eval_rows,
            **({"drop": config.data.drop} if config.data.drop else {}),
            **({"folds": config.data.folds, "fold": config.data.fold} if config.data.folds else {}),
            **({"split_by": "content"} if config.data.folds and by_content else {}),
        },
        "model": {
            "backbone": checkpoint.fingerprint,
            "tokenizer": checkpoint.tokenizer_fingerprint,
            **({"overrides": fingerprint([overrides])} if overrides else {}),
            "dropout": config.model.dropout,
            **({"head_init": config.model.head_init} if config.model.head_init else {}),
            **Build.of(config).changes(),
        },
        "method": method.options(),
        "optimizer": {key: value for key, value in as_plain(recipe.optimizer).items() if value is not None},
        "train": train,
        "precision": hardware.precision,
        "sources": source_fingerprints(method, *tasks),
    }


def _task_spec(task: TaskConfig) -> dict[str, Any]:
    spec: dict[str, Any] = {"name": task.name, "kind": task.kind_name, "labels": task.labels}
    spec |= {"metric": task.metric, **task.kind_spec}
    if task.standardize and not task.labels:
        spec["standardize"] = True
    if task.tasks:
        spec |= {"tasks": [*map(_task_spec, task.tasks)], "weights": task.weights, "mixing": task.mixing}
        spec |= {"temperature": task.effective_temperature} if task.mixing == "temperature" else {}
    return spec
