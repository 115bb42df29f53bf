"""What defines an experiment. Its hash is a run's identity, which no release may change."""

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
from pet.tasks import TaskData, Tasks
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
    """Return what defines the run. A new key must be left out while it has its earlier behaviour."""
    first, *later = schedule.segments
    keys = "steps max_grad_norm eval_every patience min_steps select"
    train = {key: getattr(schedule, key) for key in keys.split()}
    train |= {"batch_size": schedule.sampling.batch_size, "schedule": first.schedule, "warmup": first.warmup}
    optional = {
        "sampler": (schedule.sampling.sampler, "random"),
        "duplicates": (schedule.sampling.duplicates, 1),
        "max_grad_norms": (schedule.max_grad_norms, {}),
        "cut": (schedule.cut, None),
        "regime": ([*map(as_plain, later)], []),
    }
    train |= {key: value for key, (value, idle) in optional.items() if value != idle}
    by_content = any(task.splits_by_content for task in config.task.parts)
    generates = tasks.heads[0].generates
    overrides = {key: value for key, value in pretrained.overrides.items() if key != GENERATION or generates}
    return {
        "seed": config.seed,
        "task": _tasks_spec(tasks),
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
        "sources": source_fingerprints(method, *tasks, *tasks.heads)
        | {name: own for task in tasks for name, own in task.metric_sources().items()},
    }


def _tasks_spec(tasks: Tasks) -> dict[str, Any]:
    parts = [_task_spec(task.config) | task.settings.spec() for task in tasks]
    return _task_spec(tasks.config) | {"tasks": parts} | tasks.settings.spec() if tasks.several else parts[0]


def _task_spec(task: TaskConfig) -> dict[str, Any]:
    spec: dict[str, Any] = {
        "name": task.name,
        "kind": task.kind_name,
        "labels": task.labels,
        "metric": task.metric,
    }
    spec |= {"options": task.options} if task.options else {}
    # Stored identities have this key for every kind without classes.
    return spec | ({"standardize": True} if task.settings.get("standardize") and not task.labels else {})
