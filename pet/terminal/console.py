"""The two output streams. Results go to standard output; progress and errors go to standard error."""

import logging

from rich.console import Console

# Without markup, emoji codes or wrapping, so that paths and labels print as they are and can be copied.
out = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
err = Console(markup=False, emoji=False, highlight=False, soft_wrap=True, stderr=True)


class MessageHandler(logging.Handler):
    def __init__(self, once: bool = False) -> None:
        """With `once`, a message is not repeated."""
        super().__init__()
        self._seen: set[str] | None = set() if once else None

    def emit(self, record: logging.LogRecord) -> None:
        if self._seen is not None:
            if record.getMessage() in self._seen:
                return
            self._seen.add(record.getMessage())
        err.print(record.getMessage(), style="yellow" if record.levelno >= logging.WARNING else None)


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
