"""The lock on a run's folder. The operating system frees the lock of a process that dies."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from pet.errors import PetError, UserError
from pet.runs.folder import LOCK
from pet.runs.ownership import refuse_links


class Busy(PetError):
    """Another process is working on the run."""


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    refuse_links(folder)
    lock = FileLock(folder / LOCK)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire(timeout=0.2)  # This is longer than `is_claimed` holds it.
    except Timeout:
        raise Busy(f"Another process is working on {folder}.") from None
    except OSError as error:
        raise UserError(f"Can't write to {folder}: {error.strerror}. Choose another output_dir.") from error
    try:
        yield
    finally:
        lock.release()


def is_claimed(folder: Path) -> bool:
    """Return whether a process holds the lock. This writes nothing, so it works on others' runs too."""
    try:
        with (folder / LOCK).open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False
