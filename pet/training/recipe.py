"""How a run trains, with every default resolved."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from pet.config.schema import Config, OptimizerConfig, Sampler, Schedule
from pet.methods import Method

# One rate under all parameter-efficient methods, so that none wins by having a better-trained head.
HEAD_LR = 5e-4
# Default rates are stated for a model of this width. Adam's best rate falls about in proportion to the width
# (Yang et al. 2022, "Tensor Programs V"), so they are scaled, though no further than for the `tiny` preset.
_REFERENCE_WIDTH = 768
_NARROWEST = 128


@dataclass(frozen=True)
class Recipe:
    seed: int
    optimizer: OptimizerConfig  # With both rates filled in.
    head_follows_lr: bool  # Whether the head's rate would move with the other.
    epochs: float | None  # None under train.max_steps.
    steps: int
    steps_per_epoch: int
    batch_size: int
    sampler: Sampler
    schedule: Schedule
    warmup: float
    max_grad_norm: float | None
    log_every: int
    eval_every: int
    patience: int | None
    min_steps: int
    select: Literal["best", "last"]

    def lr_factor(self, step: int, steps: int) -> float:
        """The share of the full rate at `step`, from 1, of a phase with `steps`. No step has a rate of 0."""
        warmup = min(steps, _round_up(self.warmup * steps if self.warmup < 1 else self.warmup))
        if step <= warmup:
            return step / warmup
        progress = (step - 1 - warmup) / (steps - warmup)
        match self.schedule:
            case "linear":
                return 1 - progress
            case "cosine":
                return (1 + math.cos(math.pi * progress)) / 2
            case "inverse_sqrt":
                return math.sqrt(max(warmup, 1) / step)
            case "constant":
                return 1.0


def make_recipe(config: Config, method: Method, train_rows: Sequence[int], width: int | None) -> Recipe:
    """`train_rows` has the count for each task."""
    train = config.train
    steps_per_epoch = sum(math.ceil(rows / train.batch_size) for rows in train_rows)
    epochs = config.task.epochs if train.epochs is None else train.epochs
    steps = _round_up(epochs * steps_per_epoch) if train.max_steps is None else train.max_steps
    lr = config.optimizer.lr or _for_width(method.default_lr, width)
    # HEAD_LR is on Adam's scale, which SGD does not share.
    follows = method.head_follows_lr or config.optimizer.name == "sgd"
    head_lr = config.optimizer.head_lr or (lr if follows else _for_width(HEAD_LR, width))
    return Recipe(
        seed=config.seed,
        optimizer=replace(config.optimizer, lr=lr, head_lr=head_lr),
        head_follows_lr=follows and config.optimizer.head_lr is None,
        epochs=epochs if train.max_steps is None else None,
        steps=steps,
        steps_per_epoch=steps_per_epoch,
        batch_size=train.batch_size,
        sampler=train.sampler,
        schedule=train.schedule,
        warmup=train.warmup,
        max_grad_norm=train.max_grad_norm,
        log_every=train.log_every,
        eval_every=min(train.eval_every or steps_per_epoch, max(steps, 1)),
        patience=train.patience,
        min_steps=train.min_steps,
        select=train.select,
    )


def _for_width(lr: float, width: int | None) -> float:
    return float(f"{lr * _REFERENCE_WIDTH / max(width or _REFERENCE_WIDTH, _NARROWEST):.3g}")


def _round_up(steps: float) -> int:
    """Blind to floating-point dust: 7% of 100 steps is 7.000000000000001."""
    return math.ceil(round(steps, 6))
