"""The protocols for running a round of jobs and for watching it, and a runner for any Hydra launcher."""

import time
from collections.abc import Iterable, Sequence
from contextlib import redirect_stderr
from dataclasses import dataclass
from io import StringIO
from typing import Protocol

from hydra.core.utils import JobReturn
from hydra.plugins.launcher import Launcher

from pet.errors import PetError, describe
from pet.sweep.jobs import Job


class Watcher(Protocol):
    def beginning(self, jobs: Sequence[Job]) -> int:
        """Note that the jobs begin, and return the number of the first, counting from 0."""

    def ended(self, job: Job, error: PetError | None, seconds: float | None) -> None:
        """Note that a job has ended. `seconds` is None where it is not known."""


class Runner(Protocol):
    def run(self, jobs: Iterable[Job], watcher: Watcher) -> None:
        """Run the jobs. `jobs` is lazy, so that it can leave out one that another sweep takes meanwhile."""


@dataclass
class AnyLauncher:
    launcher: Launcher

    def run(self, jobs: Iterable[Job], watcher: Watcher) -> None:
        # Hydra's basic launcher runs jobs one after another, and so is given one at a time.
        serial = type(self.launcher).__name__ == "BasicLauncher"
        for together in ([job] for job in jobs) if serial else filter(None, [list(jobs)]):
            number, began = watcher.beginning(together), time.monotonic()
            endings = self.launcher.launch([job.request.command.overrides for job in together], number)
            for job, ending in zip(together, endings, strict=True):
                watcher.ended(job, error_of(ending), time.monotonic() - began if serial else None)


def error_of(ending: JobReturn) -> PetError | None:
    try:
        with redirect_stderr(StringIO()):  # Reading a failed job's value prints a line, and raises its error.
            _ = ending.return_value
    except Exception as caught:
        error = caught if isinstance(caught, PetError) else PetError(describe(caught))
        # Its frames, and those of its cause, would keep the job's model alive.
        caught.__traceback__ = caught.__cause__ = caught.__context__ = None
        return error
    return None
