"""Everything about a job that is known before a model is built, down to its identity and its folder."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import version
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from pet.artifacts.initial_weights import InitialWeights, find_initial_weights
from pet.config.budget import Budget
from pet.config.schema import Config, Precision
from pet.config.typed import as_plain
from pet.data.cache import cached_value
from pet.data.dataset import Dataset, Split, role_of
from pet.hardware.devices import Hardware, choose_hardware
from pet.job.identity import identity_of, spec_of
from pet.job.max_length import LEAST, fitting_length
from pet.methods import Fit, Method, fit_to_budget, load_method
from pet.models.options import ModelOptions, train_bpe
from pet.models.pretrained import PretrainedSource, find_pretrained, is_downloaded
from pet.pipeline.cuts import given_cuts
from pet.runs.attempts import is_untidy
from pet.runs.folder import find_folder, study_folder, submission_path
from pet.runs.result import FORMAT, Result
from pet.tasks import Tasks
from pet.tasks.task_data import read_task_data
from pet.training.schedule import TrainingSchedule, make_schedule

if TYPE_CHECKING:
    from pet.models.loading import ModelLoader

T = TypeVar("T")


@dataclass(frozen=True)
class Plan:
    config: Config
    arguments: Sequence[str]  # The command line that repeats this job.
    config_dir: str | None  # From which this command, and no stored one, lets classes be imported.
    method: Method  # At its size.
    fit: Fit | None  # To the budget.
    start: InitialWeights | None
    tasks: Tasks
    dataset: Dataset
    columns: Sequence[str]  # How the user's own tables are read.
    pretrained: PretrainedSource
    build: ModelOptions
    bpe: str | None  # The text of the tokenizer.json that the run has trained.
    hardware: Hardware
    schedule: TrainingSchedule
    spec: dict[str, Any]
    identity: str
    folder: Path

    @property
    def is_provisional(self) -> bool:
        """A dry run downloads no weights, and without them does not know its identity."""
        return self.build.pretrained and not self.pretrained.has_weights

    @property
    def pipeline_rows(self) -> int:
        """Of a pipeline's micro-batch, on average."""
        whole, asked = self.schedule.batch_size * self.schedule.duplicates, self.config.train.micro_batch_size
        if isinstance(asked, int):
            return min(asked, whole)
        # The bubble grows with the rows, and the passes' own cost with their number. This balances the two.
        return max(1, round((whole / max(1, self.hardware.processes - 1)) ** 0.5))

    def resolved_config(self) -> Config:
        """The config as it took effect. It repeats the run from any folder, whatever the defaults become."""
        config, knob = self.config, self.method.knob
        return replace(
            config,
            force=False,
            method_lrs={},
            tune=None,
            max_seeds=None,
            time_limit=None,
            jobs=1,
            init_from=config.init_from and _absolute(config.init_from),
            peft=config.peft | ({knob: getattr(self.method, knob)} if knob and not self.fit else {}),
            output_dir=_absolute(config.output_dir),
            model=replace(config.model, name=self.pretrained.name, revision=self.pretrained.revision),
            optimizer=self.schedule.optimizer,
            hardware=replace(
                config.hardware,
                precision=self.hardware.precision,
                partition=None,
                cuts=[*cuts] if (cuts := given_cuts(config.hardware)) else None,
            ),
            data=replace(config.data, dir=config.data.dir and _absolute(config.data.dir)),
        )

    def heading(self) -> Result:
        """The part of `result.json` that says which run this is."""
        return {
            "format": FORMAT,
            "status": "planned",
            "identity": self.identity,
            "task": self.config.task.name,
            "model": self.pretrained.name,
            "method": self.method.name,
            "seed": self.config.seed,
            **({"fold": self.config.data.fold} if self.config.data.folds else {}),
            "metric": self.config.task.metric,
            "command": ["pet", *self.arguments],
            "epochs": self.schedule.epochs,
            "eval_every": self.config.train.eval_every,
            "tune": self.config.tune,
            "max_seeds": self.config.max_seeds,
            "has_size": self.method.knob is not None,
            "head_follows_lr": self.schedule.head_follows_lr,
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
    build = ModelOptions.of(config)
    build.check_libraries()
    asked = config.task, replace(config.data, fold=None), config.write_submission
    model_key = config.model, config.dry_run, config.init_from
    find_model = partial(memo, partial(_pretrained_source, config), "checkpoint", *model_key)
    may_chat = config.task.train and config.task.kind in ("auto", "causal")
    task_data = memo(
        lambda: read_task_data(*asked, lambda: build.pretrained and find_model().has_chat_template),
        *("rows", asked, may_chat and model_key),
    )
    pretrained = find_model()
    task_data = task_data.for_model(pretrained.settings if build.pretrained else {})
    config = replace(config, task=task_data.config)
    writing = Tasks(config.task).head_shapes[0].writing
    config_dir = dict(pairwise(arguments)).get("--config-dir")
    start = find_initial_weights(config, pretrained, bool(writing), trusted=config_dir is not None)
    task_data = task_data.without_seen(start.earlier.seen(), config.data) if start else task_data
    tasks, dataset = task_data.of_run(config.data, config.seed)
    train = [dataset.splits[name] for name in tasks.splits("train")]
    schedule = make_schedule(
        config, method, [len(split.rows) for split in train], pretrained.width(build.config)
    )
    bpe = start.earlier.bpe if start else _bpe(config, train, bool(writing and writing.form == "causal"))
    if config.data.max_length == "auto":
        loader = partial(loader_for_job, config, tasks, pretrained, bpe)
        key = [
            pretrained.settings,
            pretrained.tokenizer_fingerprint,
            pretrained.overrides,
            as_plain(build),
            bpe,
        ]
        length = fitting_length(task_data, tasks, method, config, loader, key)
        config = replace(config, data=replace(config.data, max_length=length))
    hardware = hardware or choose_hardware(config)
    fit = None
    if (budget := config.budget) is not None:
        method, fit = memo(
            lambda: fit_to_budget(
                method, Budget.parse(budget), loader_for_job(config, tasks, pretrained, bpe).meta_model
            ),
            *("size", config.peft, budget, config.model, config.data.max_length, build, writing, hash(bpe)),
        )

    spec = spec_of(config, method, tasks, task_data, pretrained, hardware, schedule)
    spec |= {"init_from": start.spec()} if start else {}
    identity = identity_of(spec)
    name = [config.task.name, Path(pretrained.name).name, method.name, f"seed{config.seed}"]
    name += [f"fold{config.data.fold}"] * bool(config.data.folds)
    folder = find_folder(study_folder(config), name, identity)
    return Plan(
        config,
        arguments,
        config_dir,
        method,
        fit,
        start,
        tasks,
        dataset,
        task_data.columns,
        pretrained,
        build,
        bpe,
        hardware,
        schedule,
        spec,
        identity,
        folder,
    )


def _pretrained_source(config: Config) -> PretrainedSource:
    model = config.model
    only_asks = config.dry_run and not config.init_from and not is_downloaded(model.name, model.revision)
    return find_pretrained(
        model.name, model.revision, model.pretrained and not only_asks, model.trust_remote_code
    )


def _bpe(config: Config, train: Sequence[Split], causal: bool) -> str | None:
    """Trained on the inputs and the written labels alike, and never on rows that are held out."""
    if (size := config.model.bpe) is None:
        return None
    rows = (row for split in train for row in split.rows)
    texts = (
        text
        for row in rows
        for text in dict.fromkeys([row.text, row.text_pair, row.label, *row.choices])
        if isinstance(text, str)
    )
    key = ["bpe", size, causal, [split.fingerprint for split in train], version("tokenizers")]
    return cached_value(config.data.cache_dir, key, train_bpe, texts, size, causal)


def loader_for_job(
    config: Config,
    tasks: Tasks,
    pretrained: PretrainedSource,
    bpe: str | None = None,
    precision: Precision = "fp32",
) -> ModelLoader:
    """This imports transformers, which takes seconds."""
    from pet.models.loading import ModelLoader, check_length

    is_settled = config.data.max_length != "auto"
    loader = ModelLoader(
        pretrained,
        tasks.head_shapes,
        config.data.length if is_settled else LEAST,
        ModelOptions.of(config),
        bpe,
        config.model.dropout,
        precision,
    )
    if is_settled:
        check_length(loader.meta_model(), loader.tokenizer)
    return loader


def _absolute(path: str) -> str:
    return str(Path(path).expanduser().resolve())
