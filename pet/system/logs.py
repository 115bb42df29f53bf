"""Where messages go. pet's own reach the terminal and `run.log`; the libraries' reach `run.log` alone."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

log = logging.getLogger("pet")


class RunLog(logging.Handler):
    """This handler holds messages back until the run has a folder, and then writes them there."""

    def __init__(self) -> None:
        super().__init__()
        self.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
        self._waiting: list[str] = []
        self._path: Path | None = None

    def emit(self, record: logging.LogRecord) -> None:
        self._waiting.append(self.format(record) + "\n")
        self.flush()

    def flush(self) -> None:
        if self._path is not None:
            # A full disk must not keep its own message from the terminal.
            with suppress(OSError), self._path.open("a", encoding="utf-8", errors="backslashreplace") as file:
                file.writelines(self._waiting)
            self._waiting.clear()

    @contextmanager
    def writing_to(self, path: Path) -> Iterator[None]:
        self._path = path
        try:
            self.flush()
            yield
        finally:
            self._path = None


class _Relay(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        log.debug("%s: %s", record.name, record.getMessage())


@contextmanager
def _handled_by(logger: logging.Logger, *handlers: logging.Handler) -> Iterator[None]:
    before = logger.handlers, logger.propagate
    logger.handlers, logger.propagate = list(handlers), False
    try:
        yield
    finally:
        logger.handlers, logger.propagate = before


@contextmanager
def job_log(terminal: logging.Handler) -> Iterator[RunLog]:
    """Route messages and Python warnings for the length of one job."""
    run_log = RunLog()
    terminal.setLevel(logging.INFO)
    log.setLevel(logging.DEBUG)
    with _handled_by(log, terminal, run_log), warnings.catch_warnings():
        warnings.showwarning = lambda text, kind, *_, **__: log.debug("%s: %s", kind.__name__, text)
        yield run_log


@contextmanager
def quiet(*libraries: str) -> Iterator[None]:
    """Keep the libraries' logs off the terminal. Import them first, as most add a handler on import."""
    with ExitStack() as stack:
        for library in libraries:
            stack.enter_context(_handled_by(logging.getLogger(library), _Relay()))
        yield
