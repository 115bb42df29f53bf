"""What defines an experiment. Its hash is a run's identity, which no release may change."""

from __future__ import annotations

from typing import Any

from pet.config.schema import Config
from pet.config.sources import source_fingerprints
from pet.config.task import TaskConfig
from pet.config.typed import as_plain
from pet.hardware.devices import Hardware
from pet.methods import Method
from pet.models.options import ModelOptions
from pet.models.pretrained import GENERATION, PretrainedSource
from pet.system.files import fingerprint
from pet.tasks import Tasks
from pet.tasks.task_data import TaskData
from pet.training.schedule import TrainingSchedule


def identity_of(spec: dict[str, Any]) -> str:
    return fingerprint([spec])[:12]


def spec_of(
    config: Config,
    method: Method,
    tasks: Tasks,
    task_data: TaskData,
    pretrained: PretrainedSource,
    hardware: Hardware,
    schedule: TrainingSchedule,
) -> dict[str, Any]:
    """A key added here must be left out while it has the value that gives the behaviour from before it."""
    train_keys = "steps batch_size schedule warmup max_grad_norm eval_every patience min_steps select"
    train_keys += " sampler" * (schedule.sampler != "random") + " duplicates" * (schedule.duplicates > 1)
    train = {key: getattr(schedule, key) for key in train_keys.split()}
    train |= {"max_grad_norms": schedule.max_grad_norms} if schedule.max_grad_norms else {}
    train |= {} if schedule.cut is None else {"cut": schedule.cut}
    train |= {"regime": [*map(as_plain, schedule.segments[1:])]} if schedule.segments[1:] else {}
    by_content = any(task.splits_by_content for task in config.task.parts)
    writes = tasks.head_shapes[0].writing
    overrides = {key: value for key, value in pretrained.overrides.items() if key != GENERATION or writes}
    return {
        "seed": config.seed,
        "task": _task_spec(config.task),
        "data": {
            # As they are before data.fold and data.drop, so that a setting's runs have the same.
            "rows": task_data.fingerprints,
            "max_length": config.data.max_length,
            "max_train_rows": config.data.max_train_rows,
            "max_eval_rows": config.data.max_eval_rows,
            **({"drop": config.data.drop} if config.data.drop else {}),
            **({"folds": config.data.folds, "fold": config.data.fold} if config.data.folds else {}),
            **({"split_by": "content"} if config.data.folds and by_content else {}),
        },
        "model": {
            "backbone": pretrained.fingerprint,
            "tokenizer": pretrained.tokenizer_fingerprint,
            **({"overrides": fingerprint([overrides])} if overrides else {}),
            "dropout": config.model.dropout,
            **({"head_init": config.model.head_init} if config.model.head_init else {}),
            **ModelOptions.of(config).changes(),
        },
        "method": method.options(),
        "optimizer": {key: value for key, value in as_plain(schedule.optimizer).items() if value is not None},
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
