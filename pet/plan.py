"""Everything about a job that is known before a model is built, down to its identity and its folder."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from pet.artifacts.start import Start, find_start
from pet.config.budget import Budget
from pet.config.schema import Config, TaskConfig
from pet.config.typed import as_plain, source_fingerprints
from pet.data.dataset import Dataset, role_of
from pet.files import fingerprint
from pet.hardware.devices import Hardware, choose_hardware
from pet.methods import Fit, Method, fit_to_budget, load_method
from pet.models.checkpoint import Checkpoint, find_checkpoint
from pet.runs.attempts import is_untidy
from pet.runs.folder import find_folder, study_folder, submission_path
from pet.runs.result import FORMAT, Result
from pet.tasks import Material, Tasks, read_material
from pet.training.recipe import Recipe, make_recipe

if TYPE_CHECKING:
    from pet.models.loading import Blueprint

T = TypeVar("T")


@dataclass(frozen=True)
class Plan:
    config: Config
    arguments: Sequence[str]  # The command line that repeats this job.
    method: Method  # At its size.
    fit: Fit | None  # To the budget.
    start: Start | None
    tasks: Tasks
    dataset: Dataset
    columns: Sequence[str]  # How the user's own tables are read.
    checkpoint: Checkpoint
    hardware: Hardware
    recipe: Recipe
    spec: dict[str, Any]
    identity: str
    folder: Path

    def resolved_config(self) -> Config:
        """The config as it took effect. It repeats the run from any folder, whatever the defaults become."""
        config, knob = self.config, self.method.knob
        return replace(
            config,
            force=False,
            tune=None,
            jobs=1,
            init_from=config.init_from and _absolute(config.init_from),
            peft=config.peft | ({knob: getattr(self.method, knob)} if knob and not self.fit else {}),
            output_dir=_absolute(config.output_dir),
            model=replace(config.model, name=self.checkpoint.name),
            optimizer=self.recipe.optimizer,
            hardware=replace(config.hardware, precision=self.hardware.precision),
            data=replace(config.data, dir=config.data.dir and _absolute(config.data.dir)),
        )

    def heading(self) -> Result:
        """The part of `result.json` that says which run this is."""
        return {
            "format": FORMAT,
            "status": "planned",
            "identity": self.identity,
            "task": self.config.task.name,
            "model": self.checkpoint.name,
            "method": self.method.name,
            "seed": self.config.seed,
            **({"fold": self.config.data.fold} if self.config.data.folds else {}),
            "metric": self.config.task.metric,
            "command": ["pet", *self.arguments],
            "epochs": self.recipe.epochs,
            "eval_every": self.config.train.eval_every,
            "tune": self.config.tune,
            "head_follows_lr": self.recipe.head_follows_lr,
            "spec": self.spec,
        }

    def splits_to_score(self, result: Mapping[str, Any]) -> list[str]:
        """The splits for which `result` lacks metrics that this job asks for."""
        return [
            name
            for name, split in self.dataset.splits.items()
            if role_of(name) != "train" or self.config.train.eval_train
            if not {"loss", *self.tasks[split.part].metrics} <= set(result["metrics"].get(name, []))
        ]

    def submissions_to_write(self) -> list[str]:
        """The submission files that this job asks for and the run's folder lacks."""
        return [file for file in self.dataset.unlabelled if not submission_path(self.folder, file).exists()]

    def budgets(self, result: Mapping[str, Any]) -> list[dict[str, Any]]:
        """Those in `result`, and this job's. The identity has only the size, which several may lead to."""
        records = list(result.get("budgets", []))
        if self.fit and all(record["asked"] != self.fit.asked for record in records):
            records.append(self.fit.record(result["parameters"]["trainable"]))
        return records

    def lacks_outputs(self, result: Mapping[str, Any]) -> bool:
        """Whether this job asks for something that the finished run has not made."""
        new_budget = self.budgets(result) != result.get("budgets", [])
        return bool(
            self.splits_to_score(result)
            or self.submissions_to_write()
            or new_budget
            or is_untidy(self.folder)
        )


class Memo:
    """The slow parts of a plan, kept for the other jobs of a sweep that have the same."""

    def __init__(self) -> None:
        self._values: dict[str, Any] = {}

    def __call__(self, make: Callable[[], T], *key: object) -> T:
        if (text := repr(key)) not in self._values:
            self._values[text] = make()
        return self._values[text]


def plan_job(
    config: Config, arguments: Sequence[str] = (), memo: Memo | None = None, hardware: Hardware | None = None
) -> Plan:
    """The cheapest checks come first, and torch is imported last. `hardware` is this machine's if None."""
    memo = memo or Memo()
    method = load_method(config.peft, budgeted=config.budget is not None)
    asked = config.task, replace(config.data, fold=None), config.write_submission
    material = memo(lambda: read_material(*asked), "rows", asked)
    config = replace(config, task=material.config)
    tasks, dataset = material.of_run(config.data, config.seed)
    checkpoint = memo(lambda: find_checkpoint(config.model.name), "checkpoint", config.model.name)
    start = find_start(config, checkpoint, trusted="--config-dir" in arguments)
    sizes = [len(dataset.splits[name].rows) for name in tasks.splits("train")]
    recipe = make_recipe(config, method, sizes, checkpoint.width)
    hardware = hardware or choose_hardware(config)
    fit = None
    if (budget := config.budget) is not None:
        method, fit = memo(
            lambda: fit_to_budget(
                method, Budget.parse(budget), blueprint_of(config, tasks, checkpoint).skeleton
            ),
            *("size", config.peft, budget, config.model, config.data.max_length),
        )

    spec = _spec(config, method, tasks, material, checkpoint, hardware, recipe)
    spec |= {"init_from": start.spec()} if start else {}
    identity = fingerprint([spec])[:12]
    name = [config.task.name, Path(checkpoint.name).name, method.name, f"seed{config.seed}"]
    name += [f"fold{config.data.fold}"] * bool(config.data.folds)
    folder = find_folder(study_folder(config), name, identity)
    return Plan(
        config,
        arguments,
        method,
        fit,
        start,
        tasks,
        dataset,
        material.columns,
        checkpoint,
        hardware,
        recipe,
        spec,
        identity,
        folder,
    )


def blueprint_of(config: Config, tasks: Tasks, checkpoint: Checkpoint) -> Blueprint:
    """This imports transformers, which takes seconds."""
    from pet.models.loading import Blueprint, check_length

    blueprint = Blueprint(checkpoint, tasks.head_shapes, config.data.max_length, config.model.dropout)
    check_length(blueprint.skeleton(), blueprint.tokenizer)
    return blueprint


def _spec(
    config: Config,
    method: Method,
    tasks: Tasks,
    material: Material,
    checkpoint: Checkpoint,
    hardware: Hardware,
    recipe: Recipe,
) -> dict[str, Any]:
    """The values that define the experiment.

    Finished runs are found by its hash. So a key added here must be left out while it has the value that
    gives the behaviour from before it existed.
    """
    train_keys = "steps batch_size schedule warmup max_grad_norm eval_every patience min_steps select"
    train_keys += " sampler" * (recipe.sampler != "random")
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
        },
        "model": {
            "backbone": checkpoint.fingerprint,
            "tokenizer": checkpoint.tokenizer_fingerprint,
            "dropout": config.model.dropout,
            **({"head_init": config.model.head_init} if config.model.head_init else {}),
        },
        "method": method.options(),
        "optimizer": {key: value for key, value in as_plain(recipe.optimizer).items() if value is not None},
        "train": {key: getattr(recipe, key) for key in train_keys.split()},
        "precision": hardware.precision,
        "sources": source_fingerprints(method, *tasks),
    }


def _task_spec(task: TaskConfig) -> dict[str, Any]:
    spec: dict[str, Any] = {"name": task.name, "kind": task.kind_name, "labels": task.labels}
    spec["metric"] = task.metric
    if task.standardize and not task.labels:
        spec["standardize"] = True
    if task.tasks:
        spec |= {"tasks": [*map(_task_spec, task.tasks)], "weights": task.weights, "mixing": task.mixing}
        spec |= {"temperature": task.effective_temperature} if task.mixing == "temperature" else {}
    return spec


def _absolute(path: str) -> str:
    return str(Path(path).expanduser().resolve())
