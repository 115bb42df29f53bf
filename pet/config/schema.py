"""The type of every key. Defaults and meanings stand in `conf/`."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from pet.config.budget import Budget
from pet.config.typed import Options
from pet.errors import UserError

Text = Annotated[str, Field(min_length=1)]
Probability = Annotated[float, Field(ge=0, lt=1)]
Schedule = Literal["linear", "cosine", "inverse_sqrt", "constant"]
Precision = Literal["fp32", "bf16", "fp16"]


@dataclass(frozen=True)
class SourceConfig(Options):
    hub: Text | None
    subset: Text | None
    diagnostic: Text | None
    homepage: Text | None
    folder: Text | None
    header: list[str] | None
    generated: bool


@dataclass(frozen=True)
class SubmissionConfig(Options):
    files: dict[str, Annotated[str, Field(pattern=r"^\w[\w.-]*$")]]
    labels: Literal["names", "numbers"]
    range: tuple[float, float] | None


@dataclass(frozen=True)
class TaskConfig(Options):
    name: Text
    about: str | None
    kind: Text
    target: Annotated[Text | None, Field(alias="_target_")]
    text: Text
    text_pair: Text | None
    label: Text
    labels: list[Annotated[Text, Field(strict=False, coerce_numbers_to_str=True)]] | None
    metric: Text
    metrics: list[Text]
    epochs: PositiveFloat
    variants: list[Annotated[str, Field(pattern=r"^\w+$")]]
    source: SourceConfig
    submission: SubmissionConfig


@dataclass(frozen=True)
class ModelConfig(Options):
    name: Text
    dropout: Probability | None


@dataclass(frozen=True)
class OptimizerConfig(Options):
    name: Literal["adamw", "adam", "radam", "sgd", "adafactor"]
    lr: PositiveFloat | None
    head_lr: PositiveFloat | None
    weight_decay: NonNegativeFloat
    # None for the optimizers that don't have them.
    betas: tuple[Probability, Probability] | None = None
    eps: PositiveFloat | None = None
    momentum: Probability | None = None

    def __post_init__(self) -> None:
        own = {"sgd": ["momentum"], "adafactor": []}.get(self.name, ["betas", "eps"])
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
    strategy: Literal["auto", "ddp", "fsdp"]
    processes: PositiveInt | None
    devices: Annotated[list[NonNegativeInt], Field(min_length=1)] | NonNegativeInt | None
    threads: PositiveInt | None
    precision: Literal["auto", Precision]
    packing: Literal["auto", True, False]
    compile: bool

    def __post_init__(self) -> None:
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


@dataclass(frozen=True)
class TrainConfig(Options):
    epochs: NonNegativeFloat | None
    max_steps: NonNegativeInt | None
    batch_size: PositiveInt
    micro_batch_size: PositiveInt | Literal["auto"] | None
    activation_checkpointing: bool
    schedule: Schedule
    warmup: NonNegativeFloat
    max_grad_norm: PositiveFloat | None
    log_every: PositiveInt
    eval_every: PositiveInt | None
    checkpoint_seconds: PositiveFloat | None
    checkpoint_every: PositiveInt | None
    checkpoint_count: PositiveInt
    keep_checkpoints: bool
    patience: PositiveInt | None
    min_steps: NonNegativeInt
    select: Literal["best", "last"]
    eval_train: bool

    def __post_init__(self) -> None:
        if self.warmup >= 1 and self.warmup % 1:
            raise UserError(f"train.warmup={self.warmup} must be a share below 1 or a whole number of steps.")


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
