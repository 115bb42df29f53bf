"""The two output streams. Results go to standard output; progress and errors go to standard error."""

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from rich.console import Console

# Markup, emoji codes and wrapping are off, so that paths and labels print as they are and can be copied.
# In Jupyter, rich would make each line a display of its own.
_console = partial(Console, markup=False, emoji=False, highlight=False, soft_wrap=True, force_jupyter=False)
out, err = _console(), _console(stderr=True)

# This environment variable names a job that runs beside others. The job's own workers inherit it.
JOB_NAME = "PET_JOB_NAME"


def may_draw() -> bool:
    """Say whether a bar or a spinner would have a terminal to itself."""
    return err.is_interactive and not err.quiet and JOB_NAME not in os.environ


def say(message: str, style: str | None = None) -> None:
    err.print(f"  {os.environ[JOB_NAME]}: {message}" if JOB_NAME in os.environ else message, style=style)


@contextmanager
def silenced(silent: bool) -> Iterator[None]:
    before = out.quiet, err.quiet
    out.quiet = err.quiet = silent
    try:
        yield
    finally:
        out.quiet, err.quiet = before


class MessageHandler(logging.Handler):
    def __init__(self, once: bool = False) -> None:
        """Print log messages to standard error. With `once`, print no message twice."""
        super().__init__()
        self._once, self._seen = once, set[str]()

    def emit(self, record: logging.LogRecord) -> None:
        if (message := record.getMessage()) in self._seen:
            return
        if self._once:
            self._seen.add(message)
        say(message, style="yellow" if record.levelno >= logging.WARNING else None)


def columns(console: Console, rows: Sequence[Sequence[str]], align: str, marked: int | None = None) -> None:
    """Print a header and rows uncut. `align` has l or r for each column, and row `marked` is green."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for number, row in enumerate(rows, start=-1):
        padded = zip(row, widths, align, strict=True)
        cells = (cell.ljust(width) if side == "l" else cell.rjust(width) for cell, width, side in padded)
        console.print("  ".join(cells).rstrip(), style={-1: "bold", marked: "green"}.get(number))


def table(console: Console, rows: Sequence[Sequence[str]]) -> None:
    """Print a header and rows, with numbers between a first and a last column of words."""
    console.print()
    columns(console, rows, f"l{'r' * (len(rows[0]) - 2)}l")
    console.print()
