"""The type of every key but those under `task`. Defaults and meanings stand in `conf/`."""

import re
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from pet.config.budget import Budget
from pet.config.task import TaskConfig
from pet.config.typed import Options
from pet.config.values import Name, Probability, Text, Token
from pet.errors import UserError

Initialiser = Literal["probe", "xavier", "kaiming", "orthogonal", "normal"]
Pooling = Literal["first", "mean", "last"]
Sampler = Literal["random", "sequential", "balanced"]
LrSchedule = Literal["linear", "cosine", "inverse_sqrt", "constant"]
PipelineSchedule = Literal["1f1b", "gpipe"]
Precision = Literal["fp32", "bf16", "fp16"]
Quantization = Literal["4bit", "8bit"]
OptimizerName = Literal["adamw", "adam", "radam", "sgd", "adafactor", "muon"]
Select = Literal["best", "loss", "last"]


@dataclass(frozen=True)
class ModelConfig(Options):
    name: Text
    revision: Name | None
    trust_remote_code: bool
    dtype: Literal["auto", Precision]
    quantize: Quantization | None
    added_tokens: list[Token]
    config: dict[str, Any]
    pretrained: bool
    uniform_init: PositiveFloat | None
    bpe: Annotated[int, Field(ge=300)] | None  # The bytes and the special tokens take 261.
    dropout: Probability | None
    head_init: Literal["auto", Initialiser] | None
    pooling: Literal["auto", Pooling] | None = None  # The config of a run of 0.1.0 lacks this.

    def __post_init__(self) -> None:
        for key in ("uniform_init", "bpe"):
            if self.pretrained and getattr(self, key):
                raise UserError(f"model.{key} is for training from scratch. Add model.pretrained=false.")
        if not self.pretrained and (self.quantize or self.dtype not in ("auto", "fp32")):
            key = "quantize" if self.quantize else "dtype"
            raise UserError(f"model.{key} is for frozen weights, and from scratch there are none. Drop it.")


@dataclass(frozen=True)
class OptimizerConfig(Options):
    name: OptimizerName
    lr: PositiveFloat | None
    head_lr: PositiveFloat | None
    weight_decay: NonNegativeFloat
    # These are None for the optimizers that don't have them.
    betas: tuple[Probability, Probability] | None = None
    eps: PositiveFloat | None = None
    momentum: Probability | None = None

    @staticmethod
    def own_keys(name: str) -> list[str]:
        return {"sgd": ["momentum"], "adafactor": [], "muon": ["betas", "eps", "momentum"]}.get(
            name, ["betas", "eps"]
        )

    def __post_init__(self) -> None:
        own = self.own_keys(self.name)
        for key in ("betas", "eps", "momentum"):
            if key not in own and getattr(self, key) is not None:
                raise UserError(f"{self.name} has no optimizer.{key}. Drop it, or set optimizer=NAME.")
            if key in own and getattr(self, key) is None:
                raise UserError(f"{self.name} needs optimizer.{key}. Choose it with optimizer={self.name}.")
        if self.name == "sgd" and self.lr is None:
            raise UserError(
                "optimizer=sgd needs a learning rate, because each method's own is meant for Adam. "
                "Give one, such as optimizer.lr=0.1."
            )


@dataclass(frozen=True)
class HardwareConfig(Options):
    device: Literal["auto", "cpu", "gpu", "mps"]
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
    virtual_stages: Literal["auto"] | PositiveInt = "auto"

    def __post_init__(self) -> None:
        if self.partition and self.cuts is not None:
            raise UserError("hardware.partition and hardware.cuts both say where to cut. Drop one.")
        given = [key for key in ("partition", "cuts", "max_memory_mb") if getattr(self, key) is not None]
        if self.schedule != "1f1b":
            given.append("schedule")
        if self.virtual_stages not in ("auto", 1):
            given.append("virtual_stages")
        if given and self.strategy != "pipeline":
            raise UserError(f"hardware.{given[0]} is for a pipeline. Add hardware=pipeline, or drop it.")
        if self.device == "cpu" and self.gpus:
            raise UserError(f"hardware.devices={self.devices} names GPUs; the job is for the CPU. Drop one.")

    @property
    def gpus(self) -> tuple[int, ...]:
        return (self.devices,) if isinstance(self.devices, int) else tuple(self.devices or ())


@dataclass(frozen=True)
class DataConfig(Options):
    dir: str | None
    cache_dir: Text | None
    max_length: PositiveInt | Literal["auto"]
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
    def length(self) -> int:
        """Return `max_length`, once a plan has replaced `auto` by a number."""
        assert self.max_length != "auto"
        return self.max_length

    @property
    def all_folds(self) -> bool:
        """Return whether the config asks for a run of each fold."""
        return self.folds is not None and self.fold is None


@dataclass(frozen=True)
class RegimeEntry(Options):
    """An entry changes the optimizer from an epoch or a step on. A field that is None changes nothing."""

    epoch: NonNegativeFloat | None = None
    step: NonNegativeInt | None = None
    optimizer: OptimizerName | None = None
    lr: PositiveFloat | None = None
    head_lr: PositiveFloat | None = None
    momentum: Probability | None = None
    betas: tuple[Probability, Probability] | None = None
    eps: PositiveFloat | None = None
    weight_decay: NonNegativeFloat | None = None
    schedule: LrSchedule | None = None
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
    schedule: LrSchedule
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


# `tune`'s trials use these seeds. No reported run does, so the luck of a winning learning rate lifts no mean.
TRIAL_SEEDS = (1_000_000, 1_000_001)


def seconds_in(time_limit: str | float) -> float:
    match = re.fullmatch("".join(rf"(?:(\d+(?:\.\d+)?){unit})?" for unit in "dhms"), str(time_limit))
    counts = [float(count or 0) for count in match.groups()] if match else []
    if not any(counts):
        raise UserError(f"time_limit={time_limit} is not valid. Give it with units, as in 90s, 30m or 1h30m.")
    return sum(count * unit for count, unit in zip(counts, (86_400, 3600, 60, 1), strict=True))


@dataclass(frozen=True)
class Config(Options):
    seed: NonNegativeInt
    budget: Text | PositiveInt | float | None
    init_from: Text | None
    init_head: Literal["auto", "keep", "fresh"]
    method_lrs: dict[str, PositiveFloat]
    tune: Annotated[int, Field(ge=1, le=9)] | None
    max_seeds: Annotated[int, Field(ge=1, le=100)] | None
    time_limit: Text | float | None
    jobs: PositiveInt
    jobs_per_gpu: PositiveInt
    baseline: Text | None
    margin: NonNegativeFloat
    study: Text
    output_dir: Text
    dry_run: bool
    force: bool
    write_submission: bool
    tracker: Literal["tensorboard", "mlflow"] | None
    task: TaskConfig
    model: ModelConfig
    peft: dict[str, Any]  # This is checked against the method's own dataclass.
    optimizer: OptimizerConfig
    hardware: HardwareConfig
    data: DataConfig
    train: TrainConfig
    wandb: WandbConfig

    def __post_init__(self) -> None:
        if self.budget is not None:
            Budget.parse(self.budget)
        if self.time_limit is not None:
            seconds_in(self.time_limit)
        if self.init_from is None and self.init_head != "auto":
            hint = "Drop it, or name a run."
            raise UserError(f"init_head={self.init_head} has no effect without init_from. {hint}")
        if self.study in (".", "..") or any(separator in self.study for separator in "/\\"):
            raise UserError(f"study={self.study} must be a plain name. To choose the place, set output_dir.")

    @property
    def policies(self) -> list[str]:
        """Return the keys that are set and that only a sweep can act on."""
        return [key for key in ("tune", "max_seeds", "time_limit") if getattr(self, key) is not None]

    @property
    def is_trial(self) -> bool:
        return self.tune is not None and self.seed in TRIAL_SEEDS
