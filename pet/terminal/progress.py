"""Progress: a bar on a terminal, and a plain line now and then anywhere else."""

import time
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, TypeVar

from rich.progress import BarColumn, Progress, TextColumn
from rich.text import Text

from pet.formatting.wording import duration
from pet.runs.events import Event, Sampled, Stepped, Validated
from pet.system.logs import log
from pet.terminal.console import err, may_draw, say

T = TypeVar("T")

_SECONDS_BETWEEN_LINES = 30
_SECONDS_TO_JUDGE_SPEED = 10
_LONG_RUN_SECONDS = 15 * 60
# Each preset is suggested above the size of backbone at which it is clearly faster.
_SMALLER_MODELS = {"minilm": 40_000_000, "tiny": 10_000_000}


class TrainingProgress:
    def __init__(self, bar: Progress, backbone_size: int, brief: bool = False) -> None:
        self._brief = brief
        self._bar = bar
        self._task = bar.add_task("", total=None, status="")
        self._smaller = next((name for name, size in _SMALLER_MODELS.items() if backbone_size > size), None)
        self._loss = ""
        self._last_line = 0.0
        self._first: Stepped | None = None  # It is the first step of this phase, or since a resume.

    def notify(self, event: Event) -> None:
        if isinstance(event, Stepped):
            self._step(event)
        elif isinstance(event, Validated) and not self._brief:
            scores = "  ".join(f"{name} {value:.4f}" for name, value in event.metrics.items())
            err.print(f"step {event.step:>5}  validation  {scores}{'  (best)' if event.best else ''}")
        elif isinstance(event, Sampled):
            log.debug(f"Step {event.step} generates {event.generated!r} for the label {event.label!r}.")
            if not self._brief:
                err.print(f"{'':<12}{_shortened(event.text, 40)} -> {_shortened(event.generated, 100)}")

    def _step(self, event: Stepped) -> None:
        if self._first is None or event.step == 1:
            self._first = event
        steps, seconds = event.step - self._first.step, event.seconds - self._first.seconds
        if event.loss is not None:
            self._loss = f"loss {event.loss:.3f}  "
        left = seconds / max(steps, 1) * (event.steps - event.step)
        status = f"{event.step}/{event.steps}  {self._loss}{event.tokens / event.seconds:,.0f} tokens/s"
        if steps:
            status += f"  {duration(left)} left"
        self._bar.update(
            self._task, description=event.phase, completed=event.step, total=event.steps, status=status
        )
        if self._bar.disable and event.seconds - self._last_line >= _SECONDS_BETWEEN_LINES:
            self._last_line = event.seconds
            say(f"{event.phase} {status}")
        if self._smaller and event.seconds >= _SECONDS_TO_JUDGE_SPEED and left > _LONG_RUN_SECONDS:
            hint = f"For a quicker run, try model={self._smaller}."
            log.info(f"The {event.phase} will take about {duration(left)} here. {hint}")
            self._smaller = None


def _shortened(text: str, most: int) -> str:
    return repr(text if len(text) <= most else f"{text[: most - 1]}…")


@contextmanager
def training_progress(backbone_size: int, brief: bool = False) -> Iterator[TrainingProgress]:
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=None),
        TextColumn("{task.fields[status]}", markup=False),
    )
    bar = Progress(*columns, console=err, transient=True, refresh_per_second=2, disable=not may_draw())
    with bar if may_draw() else nullcontext():
        yield TrainingProgress(bar, backbone_size, brief)


def counting(rows: Iterable[T], shown: bool = True) -> Iterator[T]:
    """Pass the rows on, and say now and then how many there have been."""
    began = last_line = time.monotonic()
    for count, row in enumerate(rows, start=1):
        yield row
        if shown and (now := time.monotonic()) - last_line >= _SECONDS_BETWEEN_LINES:
            err.print(f"{count:,} rows, {count / (now - began):,.0f} a second")
            last_line = now


def working_on(what: str) -> AbstractContextManager[Any]:
    """Show a spinner on a terminal, and nothing anywhere else."""
    return err.status(Text(what), refresh_per_second=4) if may_draw() else nullcontext()
