"""How a run trains, with every default resolved."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Self

from pet.config.schema import Config, OptimizerConfig, Sampler, Select
from pet.methods import Method
from pet.training.regime import Segment, segments_of

# All parameter-efficient methods share this, so that none wins by having a better-trained head.
HEAD_LR = 5e-4
# A method's own learning rate is for weights that need only be nudged.
_SCRATCH_LR = 3e-4
# Default learning rates are for a model of this width. Adam's best falls about in proportion to the width
# (Yang et al. 2022, "Tensor Programs V"), so they are scaled, though no further than for the `tiny` preset.
_REFERENCE_WIDTH = 768
_NARROWEST = 128
# The share of its steps that a tuning trial takes. `experiments/tuning.py` replays curves to judge it.
_CUT = 1 / 3
# `task.epochs=auto` takes the first of these that gives so many steps. See `experiments/defaults.py`.
_AUTO_EPOCHS, _ENOUGH_STEPS = (6.0, 12.0, 24.0), 500


@dataclass(frozen=True)
class Sampling:
    """This says which rows each step takes."""

    seed: int
    batch_size: int
    duplicates: int
    sampler: Sampler

    @property
    def rows_per_step(self) -> int:
        return self.batch_size * self.duplicates


@dataclass(frozen=True)
class TrainingSchedule:
    segments: Sequence[Segment]  # There is one, unless there is a regime.
    head_follows_lr: bool  # If so, the head's learning rate would move with the other.
    epochs: float | None  # This is None under train.max_steps.
    steps: int
    steps_per_epoch: int
    sampling: Sampling
    max_grad_norm: float | None
    max_grad_norms: Mapping[str, float]  # These parts are clipped apart.
    log_every: int
    eval_every: int
    patience: int | None
    min_steps: int
    select: Select
    validates_start: bool  # If so, the weights before the first step can be chosen too.
    cut: int | None  # A tuning trial is validated after this step, to be compared with the others.

    @property
    def optimizer(self) -> OptimizerConfig:
        return self.segments[0].optimizer

    def without_regime(self) -> Self:
        """Return the schedule of the phases that come before a method's last."""
        return replace(self, segments=self.segments[:1])

    def segment_at(self, step: int) -> Segment:
        """Return the segment of a step, which counts from 1."""
        return [segment for segment in self.segments if segment.after < max(step, 1)][-1]

    def lr_factor(self, step: int, steps: int) -> float:
        """Return the share of the peak learning rate at `step`, from 1, of `steps`. It is never 0."""
        segment = self.segment_at(step)
        end = min([steps, *(later.since for later in self.segments if later.since > segment.since)])
        step, steps = step - segment.since, end - segment.since
        warmup = min(steps, _round_up(segment.warmup * steps if segment.warmup < 1 else segment.warmup))
        if step <= warmup:
            return step / warmup
        progress = (step - 1 - warmup) / (steps - warmup)
        match segment.schedule:
            case "linear":
                return 1 - progress
            case "cosine":
                return (1 + math.cos(math.pi * progress)) / 2
            case "inverse_sqrt":
                return math.sqrt(max(warmup, 1) / step)
            case "constant":
                return 1.0


def auto_epochs(rows: int, batch_size: int, generates: bool) -> float:
    """Give few rows more epochs. A generative model learns from each token, and needs no more."""
    enough = (
        each for each in _AUTO_EPOCHS if generates or each * math.ceil(rows / batch_size) >= _ENOUGH_STEPS
    )
    return next(enough, _AUTO_EPOCHS[-1])


def make_schedule(
    config: Config, method: Method, train_rows: Sequence[int], width: int | None
) -> TrainingSchedule:
    """Resolve the schedule, for tasks with so many training rows each."""
    train = config.train
    steps_per_epoch = sum(math.ceil(rows / train.batch_size) for rows in train_rows)
    epochs = config.task.epochs if train.epochs is None else train.epochs
    assert epochs != "auto"  # The plan has replaced that.
    steps = _round_up(epochs * steps_per_epoch) if train.max_steps is None else train.max_steps
    default_lr = method.default_lr if config.model.pretrained or config.init_from else _SCRATCH_LR

    def follows(optimizer: OptimizerConfig) -> bool:
        """Say whether the head shares the learning rate. HEAD_LR suits Adam, and not SGD."""
        return method.head_follows_lr or optimizer.name == "sgd"

    def with_lrs(optimizer: OptimizerConfig) -> OptimizerConfig:
        lr = optimizer.lr or config.method_lrs.get(method.name) or _for_width(default_lr, width)
        head_lr = optimizer.head_lr or (lr if follows(optimizer) else _for_width(HEAD_LR, width))
        return replace(optimizer, lr=lr, head_lr=head_lr)

    segments = segments_of(config, lambda epoch: _round_up(epoch * steps_per_epoch), with_lrs)
    return TrainingSchedule(
        segments=segments,
        head_follows_lr=follows(segments[0].optimizer) and config.optimizer.head_lr is None,
        epochs=epochs if train.max_steps is None else None,
        steps=steps,
        steps_per_epoch=steps_per_epoch,
        sampling=Sampling(config.seed, train.batch_size, train.duplicates, train.sampler),
        max_grad_norm=train.max_grad_norm,
        max_grad_norms={part: norm for part, norm in asdict(train.max_grad_norms).items() if norm},
        log_every=train.log_every,
        eval_every=min(train.eval_every or steps_per_epoch, max(steps, 1)),
        patience=train.patience,
        min_steps=train.min_steps,
        select=train.select,
        validates_start=config.model.head_init == "probe",
        cut=_round_up(_CUT * steps) if config.is_trial else None,
    )


def _for_width(lr: float, width: int | None) -> float:
    return float(f"{lr * _REFERENCE_WIDTH / max(width or _REFERENCE_WIDTH, _NARROWEST):.3g}")


def _round_up(steps: float) -> int:
    """Round up, blind to floating-point error: 7% of 100 steps is 7.000000000000001."""
    return math.ceil(round(steps, 6))
