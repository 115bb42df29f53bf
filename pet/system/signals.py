"""Being asked to stop: by Ctrl-C, SIGTERM, a closed terminal, or a cluster that wants its node back."""

import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import FrameType

# submitit warns with this. Its handler requeues the job and exits, so it is called only after pet has saved.
REQUEUE = signal.SIGUSR2
STOPS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, REQUEUE)

# `timeout` and other wrappers deliver one Ctrl-C twice. A person takes longer.
_SECONDS_TO_PRESS_AGAIN = 0.3

_received: dict[int, float] = {}  # This holds the time at which each signal first came.
_deferring = False


class Interrupted(KeyboardInterrupt):
    def __init__(self, number: int) -> None:
        super().__init__(number)
        self.number = number


def requested() -> int:
    """Return the signal that has asked this process to stop, or 0."""
    return next(iter(_received), 0)


@contextmanager
def interruptible() -> Iterator[None]:
    """Raise Interrupted on the first stop signal. Signals often come twice, so only Ctrl-C counts again."""
    before = {number: signal.getsignal(number) for number in STOPS}
    if threading.current_thread() is not threading.main_thread() or _handle in before.values():
        yield
        return
    for number, handler in before.items():
        if callable(handler) or (handler == signal.SIG_DFL and number != REQUEUE):
            signal.signal(number, _handle)
    try:
        yield
    finally:
        requeue = before[REQUEUE] if REQUEUE in _received else None
        _received.clear()
        for number, handler in before.items():
            if handler is not None:
                signal.signal(number, handler)
        if callable(requeue):
            requeue(REQUEUE, None)


@contextmanager
def deferred() -> Iterator[None]:
    """Hold a stop signal back until the block ends, for work that watches `requested` and saves first."""
    global _deferring
    with interruptible():
        _deferring = True
        try:
            yield
        finally:
            _deferring = False
        if _received:
            raise Interrupted(requested())


@contextmanager
def limited_to(seconds: float | None) -> Iterator[None]:
    """Interrupt the block after that many seconds, as a signal would, and continue after the block."""
    if seconds is None:
        yield
        return
    before = signal.signal(signal.SIGALRM, _handle)
    try:
        signal.setitimer(signal.ITIMER_REAL, max(seconds, 1e-3))
        yield
        signal.setitimer(signal.ITIMER_REAL, 0)
    except Interrupted as interrupt:
        if interrupt.number != signal.SIGALRM or len(_received) > 1:
            raise Interrupted(next(reversed(_received), interrupt.number)) from None
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
        _received.pop(signal.SIGALRM, None)


def answer_to_parent() -> None:
    """Ignore all stop signals but SIGTERM. Ctrl-C reaches the parent too, which passes it on as SIGTERM."""
    for number in STOPS:
        signal.signal(number, _handle if number == signal.SIGTERM else signal.SIG_IGN)


def _handle(number: int, _: FrameType | None) -> None:
    is_first = not _received
    since = time.monotonic() - _received.setdefault(number, time.monotonic())
    if (is_first and not _deferring) or (number == signal.SIGINT and since > _SECONDS_TO_PRESS_AGAIN):
        raise Interrupted(number)
    if is_first and number == signal.SIGINT:
        with suppress(OSError):
            os.write(2, b"\nSaving first. Ctrl-C again stops at once.\n")
