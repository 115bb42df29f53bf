"""A job's plan: everything that is known before a model is built, down to its identity and its folder."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any, TypeVar

from pet.artifacts.initial_weights import InitialWeights, find_initial_weights
from pet.config.budget import Budget
from pet.config.schema import Config, ModelConfig
from pet.data.cache import cached, key_of_call
from pet.data.dataset import Dataset
from pet.errors import UserError
from pet.hardware.devices import Hardware, choose_hardware
from pet.job.head_start import with_head_resolved
from pet.job.identity import identity_of, spec_of
from pet.job.max_length import fitting_length
from pet.methods import Fit, Method, fit_to_budget, load_method
from pet.models.heads import CausalHead, TaskHead
from pet.models.options import ModelOptions, ModelSource, train_bpe
from pet.models.pretrained import PretrainedSource, find_pretrained, is_downloaded
from pet.pipeline.cuts import given_processes
from pet.runs.folder import find_folder, study_folder
from pet.tasks import Retained, Tasks, read_retained, read_task_data
from pet.training.schedule import TrainingSchedule, auto_epochs, make_schedule

T = TypeVar("T")


@dataclass(frozen=True)
class Plan:
    config: Config
    arguments: Sequence[str]  # This command line repeats the job.
    config_dir: str | None  # This command, and no stored one, lets classes be imported from there.
    method: Method  # It has its final size.
    fit: Fit | None
    initial: InitialWeights | None
    tasks: Tasks
    dataset: Dataset
    retained: Retained | None
    columns: Sequence[str]  # These sentences say how the user's own tables are read.
    model: ModelSource
    hardware: Hardware
    schedule: TrainingSchedule
    spec: dict[str, Any]
    identity: str
    folder: Path


class Memo:
    """A memo keeps the slow parts of a plan for the other jobs of a sweep that make the same calls."""

    def __init__(self) -> None:
        self._values: dict[str, Any] = {}

    def __call__(self, function: Callable[..., T], *arguments: Any) -> T:
        if (key := key_of_call(function, *arguments)) not in self._values:
            self._values[key] = function(*arguments)
        return self._values[key]


def plan_job(
    config: Config, arguments: Sequence[str] = (), memo: Memo | None = None, hardware: Hardware | None = None
) -> Plan:
    """Plan for `hardware`, or else this machine. Cheap checks come first, and torch is imported last."""
    memo = memo or Memo()
    method = load_method(config.peft, budgeted=config.budget is not None)
    options = ModelOptions.of(config)
    options.check_libraries()
    finder = _ModelFinder(config.model, config.dry_run and not config.init_from)
    own_prompts = config.task.train and config.task.kind in ("auto", "causal")
    may_chat = options.pretrained and (own_prompts or config.task.settings.get("answer"))
    asked = config.task, replace(config.data, fold=None), config.write_submission
    task_data = memo(read_task_data, *asked, finder if may_chat else None)
    pretrained = memo(_ModelFinder.find, finder)
    task_data = task_data.for_model(pretrained.settings if options.pretrained else {})
    config = replace(config, task=task_data.config)

    if config.task.settings.get("retain") and not options.pretrained:
        raise UserError("A model from scratch has nothing to forget. Drop task.retain.")
    retained = memo(read_retained, config.task, asked[1], finder)

    config_dir = dict(pairwise(arguments)).get("--config-dir")
    if initial := find_initial_weights(config, pretrained, trusted=config_dir is not None):
        task_data = task_data.without_seen(initial.saved.seen(), config.data)
    tasks, dataset = task_data.of_run(config.data, config.seed)
    initial = initial and initial.for_tasks(tasks)
    config = with_head_resolved(config, pretrained, initial, tasks)
    options = ModelOptions.of(config)
    train = [dataset.splits[name].rows for name in tasks.splits("train")]
    if config.task.epochs == "auto":  # The rows are counted before any fold, so that all folds agree.
        rows = sum(len(whole.splits["train"].rows) for whole in task_data.wholes)
        epochs = auto_epochs(rows, config.train.batch_size, tasks.heads[0].generates)
        config = replace(config, task=replace(config.task, epochs=epochs))
    schedule = make_schedule(config, method, [*map(len, train)], pretrained.width(options.config))
    bpe = initial.saved.bpe if initial else None
    if options.bpe and not initial:
        bpe = cached(
            config.data.cache_dir, train_bpe, train, options.bpe, isinstance(tasks.heads[0], CausalHead)
        )
    model = ModelSource(pretrained, options, bpe)
    if config.data.max_length == "auto":
        length = cached(
            config.data.cache_dir, fitting_length, task_data, model, method, config.budget is not None
        )
        config = replace(config, data=replace(config.data, max_length=length))
    hardware, fit = hardware or choose_hardware(config, given_processes(config.hardware)), None
    if config.budget is not None:
        method, fit = memo(_sized, method, config.budget, model, tasks.heads, config.data.length)

    spec = spec_of(config, method, tasks, task_data, pretrained, hardware, schedule)
    spec |= {"init_from": initial.spec()} if initial else {}
    identity, fold = identity_of(spec), [f"fold{config.data.fold}"] if config.data.folds else []
    name = [config.task.name, Path(pretrained.name).name, method.name, f"seed{config.seed}", *fold]
    folder = find_folder(study_folder(config), name, identity)
    found = method, fit, initial, tasks, dataset, retained, task_data.columns, model, hardware, schedule
    return Plan(config, arguments, config_dir, *found, spec, identity, folder)


@dataclass(frozen=True)
class _ModelFinder:
    model: ModelConfig
    is_dry_run: bool  # A dry run downloads no weights.

    def find(self) -> PretrainedSource:
        model = self.model
        weights = model.pretrained and (not self.is_dry_run or is_downloaded(model.name, model.revision))
        return find_pretrained(model.name, model.revision, weights, model.trust_remote_code)

    def __call__(self) -> bool:
        """Say whether the model has a chat template."""
        return self.find().has_chat_template


def _sized(
    method: Method, budget: str | float, model: ModelSource, heads: Sequence[TaskHead], max_length: int
) -> tuple[Method, Fit]:
    from pet.models.loading import ModelLoader

    (loader := ModelLoader(model, heads, max_length)).check_length()
    return fit_to_budget(method, Budget.parse(budget), loader.meta_model)
