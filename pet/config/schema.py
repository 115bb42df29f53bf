"""The type of every key. Defaults and meanings stand in `conf/`."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from pet.config.budget import Budget
from pet.config.typed import Options
from pet.errors import UserError

Text = Annotated[str, Field(min_length=1)]
Name = Annotated[Text, Field(strict=False, coerce_numbers_to_str=True)]
Columns = Name | Annotated[list[Name], Field(min_length=1)] | None
Initialiser = Literal["xavier", "kaiming", "orthogonal", "normal"]
Sampler = Literal["random", "sequential", "balanced"]
Probability = Annotated[float, Field(ge=0, lt=1)]
Schedule = Literal["linear", "cosine", "inverse_sqrt", "constant"]
PipelineSchedule = Literal["1f1b", "gpipe"]
Precision = Literal["fp32", "bf16", "fp16"]
Quantization = Literal["4bit", "8bit"]
OptimizerName = Literal["adamw", "adam", "radam", "sgd", "adafactor"]
Select = Literal["best", "loss", "last"]
Token = Annotated[Name, Field(pattern=r"^\S+$")]
Place = Text | Annotated[list[Text], Field(min_length=2, max_length=2)]
"""A file, a folder or a name on the hub; or two files whose lines belong together."""

PROMPT_SLOT = "{text}"
# The keys of the kinds that write text, each with the value at which it does nothing.
_WRITING_KEYS = {
    **{"prompt": None, "chat": None, "label_smoothing": 0, "beams": 1, "length_penalty": 1},
    **{"max_new_tokens": None, "bottleneck": True, "noise": 0},
}


@dataclass(frozen=True)
class SourceConfig(Options):
    hub: Text | None
    subset: Text | None
    diagnostic: Text | None
    homepage: Text | None
    folder: Text | None
    header: list[str] | None
    generated: bool

    @property
    def is_published(self) -> bool:
        """A benchmark, whose columns have known spellings."""
        return bool(self.hub or self.homepage)


@dataclass(frozen=True)
class SubmissionConfig(Options):
    files: dict[str, Annotated[str, Field(pattern=r"^\w[\w.-]*$")]]
    labels: Literal["names", "lower_case", "numbers"]
    range: tuple[float, float] | None


@dataclass(frozen=True)
class SpanConfig(Options):
    """The columns that say where a span is: by its characters, or by its first word and its phrase."""

    inside: Literal["text", "text_pair"] = "text"
    start: Text | None = None
    end: Text | None = None
    word: Text | None = None
    phrase: Text | None = None

    def __post_init__(self) -> None:
        given = [key for key in ("start", "end", "word", "phrase") if getattr(self, key)]
        if given not in (["start", "end"], ["word", "phrase"]):
            raise UserError("Each of task.spans must name the columns start and end, or word and phrase.")


@dataclass(frozen=True)
class TaskConfig(Options):
    name: Text
    about: str | None
    kind: Text
    target: Annotated[Text | None, Field(alias="_target_")]
    train: Place | None
    validation: Place | None
    test: Place | None
    text: Columns
    text_pair: Columns
    label: Columns
    labels: list[Name] | None
    spellings: dict[str, Name]
    group: Name | None
    choices: Columns
    connectives: dict[str, str]
    spans: Annotated[list[SpanConfig], Field(max_length=6)]
    separator: Text | None
    standardize: bool
    prompt: Text | None
    chat: bool | None
    label_smoothing: Probability
    beams: PositiveInt
    length_penalty: float
    max_new_tokens: PositiveInt | None
    bottleneck: bool
    noise: Probability
    added_tokens: list[Token]
    encoding: Name | None
    delimiter: Text | None
    decimal: Literal["point", "comma"] | None
    sheet: Name | None
    tasks: "list[TaskConfig]"
    mixing: Literal["proportional", "uniform", "temperature"]
    temperature: PositiveFloat | None
    weights: list[NonNegativeFloat] | None
    metric: Text
    metrics: list[Text]
    epochs: PositiveFloat
    variants: list[Annotated[str, Field(pattern=r"^\w+$")]]
    source: SourceConfig
    submission: SubmissionConfig

    def __post_init__(self) -> None:
        if self.prompt is not None and PROMPT_SLOT not in self.prompt:
            raise UserError(
                f"task.prompt={self.prompt!r} has no place for the text. Put {PROMPT_SLOT} where it goes."
            )

    @property
    def writing(self) -> dict[str, Any]:
        """Of the keys that only the kinds that write text have, those that are set."""
        return {key: value for key, idle in _WRITING_KEYS.items() if (value := getattr(self, key)) != idle}

    @property
    def kind_name(self) -> str:
        return self.target or self.kind

    @property
    def places(self) -> dict[str, str | list[str]]:
        """The user's own files, folders or hub names, by split."""
        given = {"train": self.train, "validation": self.validation, "test": self.test}
        return {split: place for split, place in given.items() if place}

    @property
    def parts(self) -> "list[TaskConfig]":
        """The tasks of a multi-task run, or else this one."""
        return self.tasks or [self]

    @property
    def effective_temperature(self) -> float:
        """The other two ways of mixing are its extremes."""
        return {"proportional": 1.0, "uniform": math.inf, "temperature": self.temperature or 2.0}[self.mixing]

    def with_places(self, change: Callable[[str], str]) -> "TaskConfig":
        moved: dict[str, Any] = {
            split: change(place) if isinstance(place, str) else [*map(change, place)]
            for split, place in self.places.items()
        }
        return replace(self, **moved)

    def with_parts(self, parts: "list[TaskConfig]") -> "TaskConfig":
        return replace(self, tasks=parts) if self.tasks else parts[0]


def column_names(columns: str | list[str] | None) -> tuple[str, ...]:
    return (columns,) if isinstance(columns, str) else tuple(columns or ())


@dataclass(frozen=True)
class ModelConfig(Options):
    name: Text
    revision: Name | None
    trust_remote_code: bool
    dtype: Precision
    quantize: Quantization | None
    added_tokens: list[Token]
    config: dict[str, Any]
    pretrained: bool
    uniform_init: PositiveFloat | None
    bpe: Annotated[int, Field(ge=300)] | None  # The bytes and the special tokens take 261.
    dropout: Probability | None
    head_init: Initialiser | None

    def __post_init__(self) -> None:
        for key in ("uniform_init", "bpe"):
            if self.pretrained and getattr(self, key):
                raise UserError(f"model.{key} is for training from scratch. Add model.pretrained=false.")
        if not self.pretrained and (self.quantize or self.dtype != "fp32"):
            key = "quantize" if self.quantize else "dtype"
            raise UserError(f"model.{key} is for frozen weights, and from scratch there are none. Drop it.")


@dataclass(frozen=True)
class OptimizerConfig(Options):
    name: OptimizerName
    lr: PositiveFloat | None
    head_lr: PositiveFloat | None
    weight_decay: NonNegativeFloat
    # None for the optimizers that don't have them.
    betas: tuple[Probability, Probability] | None = None
    eps: PositiveFloat | None = None
    momentum: Probability | None = None

    @staticmethod
    def own_keys(name: str) -> list[str]:
        return {"sgd": ["momentum"], "adafactor": []}.get(name, ["betas", "eps"])

    def __post_init__(self) -> None:
        own = self.own_keys(self.name)
        for key in ("betas", "eps", "momentum"):
            if key not in own and getattr(self, key) is not None:
                raise UserError(
                    f"{self.name} has no optimizer.{key}. Drop it, or choose with optimizer=NAME."
                )
            if key in own and getattr(self, key) is None:
                raise UserError(f"{self.name} needs optimizer.{key}. Choose it with optimizer={self.name}.")
        if self.name == "sgd" and self.lr is None:
            raise UserError(
                "optimizer=sgd needs a rate, because each method's own is meant for Adam. "
                "Give one, such as optimizer.lr=0.1."
            )


@dataclass(frozen=True)
class HardwareConfig(Options):
    device: Literal["auto", "cpu", "gpu"]
    strategy: Literal["auto", "ddp", "fsdp", "pipeline"]
    processes: PositiveInt | None
    devices: Annotated[list[NonNegativeInt], Field(min_length=1)] | NonNegativeInt | None
    threads: PositiveInt | None
    precision: Literal["auto", Precision]
    packing: Literal["auto", True, False]
    compile: bool
    schedule: PipelineSchedule
    partition: Text | None
    cuts: Annotated[list[NonNegativeInt | Text], Field(min_length=1)] | NonNegativeInt | Text | None
    bandwidth: PositiveFloat
    max_memory_mb: PositiveFloat | None

    def __post_init__(self) -> None:
        if self.partition and self.cuts is not None:
            raise UserError("hardware.partition and hardware.cuts both say where to cut. Drop one.")
        given = [key for key in ("partition", "cuts", "max_memory_mb") if getattr(self, key) is not None]
        given += ["schedule"] * (self.schedule != "1f1b")
        if given and self.strategy != "pipeline":
            raise UserError(f"hardware.{given[0]} is for a pipeline. Add hardware=pipeline, or drop it.")
        if self.device == "cpu" and self.gpus:
            raise UserError(
                f"hardware.devices={self.devices} names GPUs, and the job is for the CPU. Drop one."
            )

    @property
    def gpus(self) -> tuple[int, ...]:
        return (self.devices,) if isinstance(self.devices, int) else tuple(self.devices or ())


@dataclass(frozen=True)
class DataConfig(Options):
    dir: str | None
    cache_dir: Text | None
    max_length: PositiveInt
    max_train_rows: PositiveInt | None
    max_eval_rows: PositiveInt | None
    drop: Probability
    skip_invalid: bool
    folds: Annotated[int, Field(ge=2, le=100)] | None
    fold: NonNegativeInt | None

    def __post_init__(self) -> None:
        if self.fold is not None and self.folds is None:
            raise UserError(f"data.fold={self.fold} needs the number of folds. Add data.folds=5, say.")
        if self.fold is not None and self.folds and self.fold >= self.folds:
            raise UserError(f"data.fold={self.fold} is not valid: the folds go from 0 to {self.folds - 1}.")

    @property
    def all_folds(self) -> bool:
        """Whether this stands for a run of each fold."""
        return self.folds is not None and self.fold is None


@dataclass(frozen=True)
class RegimeEntry(Options):
    """What is None stays as it was."""

    epoch: NonNegativeFloat | None = None
    step: NonNegativeInt | None = None
    optimizer: OptimizerName | None = None
    lr: PositiveFloat | None = None
    head_lr: PositiveFloat | None = None
    momentum: Probability | None = None
    betas: tuple[Probability, Probability] | None = None
    eps: PositiveFloat | None = None
    weight_decay: NonNegativeFloat | None = None
    schedule: Schedule | None = None
    warmup: NonNegativeFloat | None = None

    def __post_init__(self) -> None:
        if (self.epoch is None) == (self.step is None):
            raise UserError(
                "Each entry of train.regime needs either an epoch or a step, as in {epoch: 2, lr: 1.0e-4}."
            )
        _check_warmup("warmup in train.regime", self.warmup or 0)


@dataclass(frozen=True)
class PartNorms(Options):
    encoder: PositiveFloat | None
    decoder: PositiveFloat | None
    embeddings: PositiveFloat | None


@dataclass(frozen=True)
class TrainConfig(Options):
    epochs: NonNegativeFloat | None
    max_steps: NonNegativeInt | None
    batch_size: PositiveInt
    sampler: Sampler
    micro_batch_size: PositiveInt | Literal["auto"] | None
    max_tokens: PositiveInt | None
    duplicates: PositiveInt
    activation_checkpointing: bool
    schedule: Schedule
    warmup: NonNegativeFloat
    max_grad_norm: PositiveFloat | None
    max_grad_norms: PartNorms
    regime: list[RegimeEntry]
    log_every: PositiveInt
    eval_every: PositiveInt | None
    checkpoint_seconds: PositiveFloat | None
    checkpoint_every: PositiveInt | None
    checkpoint_count: PositiveInt
    keep_checkpoints: bool
    patience: PositiveInt | None
    min_steps: NonNegativeInt
    select: Select
    eval_train: bool

    def __post_init__(self) -> None:
        _check_warmup("train.warmup", self.warmup)


def _check_warmup(key: str, warmup: float) -> None:
    if warmup >= 1 and warmup % 1:
        raise UserError(f"{key}={warmup} must be a share below 1 or a whole number of steps.")


@dataclass(frozen=True)
class WandbConfig(Options):
    mode: Literal["auto", "online", "offline", "disabled"]
    project: Text
    entity: Text | None
    artifacts: bool


@dataclass(frozen=True)
class Config(Options):
    seed: NonNegativeInt
    budget: Text | PositiveInt | float | None
    init_from: Text | None
    init_head: Literal["auto", "keep", "fresh"]
    tune: Annotated[int, Field(ge=1, le=9)] | None
    jobs: PositiveInt
    jobs_per_gpu: PositiveInt
    baseline: Text | None
    margin: NonNegativeFloat
    study: Text
    output_dir: Text
    dry_run: bool
    force: bool
    write_submission: bool
    task: TaskConfig
    model: ModelConfig
    peft: dict[str, Any]  # Checked against the method's own dataclass.
    optimizer: OptimizerConfig
    hardware: HardwareConfig
    data: DataConfig
    train: TrainConfig
    wandb: WandbConfig

    def __post_init__(self) -> None:
        if self.budget is not None:
            Budget.parse(self.budget)
        if self.init_from is None and self.init_head != "auto":
            raise UserError(
                f"init_head={self.init_head} has no effect without init_from. Drop it, or name a run."
            )
        if self.study in (".", "..") or any(separator in self.study for separator in "/\\"):
            raise UserError(f"study={self.study} must be a plain name. To choose the place, set output_dir.")
