"""The events that the training loop yields to the history file, wandb and the terminal."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Stepped:
    """This event follows every step of every phase."""

    phase: str
    step: int
    steps: int  # The phase ends at this step, or a tuning trial stops there.
    loss: float | None  # This is None where reading it would have made a GPU wait.
    tokens: int  # This is the total so far.
    seconds: float  # This is the total so far, without validation.


@dataclass(frozen=True)
class Logged:
    step: int
    loss: float
    lr: float


@dataclass(frozen=True)
class Sampled:
    """This event has what a generative model makes of one of the first validation rows."""

    step: int
    text: str
    label: str
    generated: str


@dataclass(frozen=True)
class Validated:
    step: int
    metrics: Mapping[str, float]
    best: bool
    collapsed: bool  # All rows have got the same answer. Tuning passes over a learning rate that ends so.


Event = Stepped | Logged | Sampled | Validated


def history_line(event: Event) -> dict[str, float] | None:
    match event:
        case Logged(step, loss, lr):
            return {"step": step, "loss": loss, "lr": lr}
        case Validated(step, metrics, _, collapsed):
            values = {**metrics, "collapsed": 1.0} if collapsed else metrics
            return {"step": step, **{f"validation/{name}": value for name, value in values.items()}}
    return None
