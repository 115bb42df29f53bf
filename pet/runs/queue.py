"""Runs sent to Slurm. Each has a ticket in its folder, which is valid while Slurm has the job."""

import json
import math
import shutil
import subprocess
import time
from pathlib import Path
from typing import NamedTuple

from pet.system.files import write_json

FORMAT = 1
TICKET = "slurm.json"
_SECONDS_BETWEEN_QUESTIONS = 10
_SECONDS_TO_ANSWER = 60


class Ticket(NamedTuple):
    job: str  # This is Slurm's job id, with the index in its array.
    log: str


def write_ticket(folder: Path, ticket: Ticket) -> None:
    write_json(folder / TICKET, {"format": FORMAT, **ticket._asdict()})


def read_ticket(folder: Path) -> Ticket | None:
    try:
        values = json.loads((folder / TICKET).read_bytes())
        return Ticket(str(values["job"]), str(values["log"]))
    except (OSError, ValueError, KeyError, TypeError):
        return None


class Queue:
    """This asks squeue, which works without Slurm's accounting. It asks seldom, to spare the controller."""

    def __init__(self) -> None:
        self._jobs: set[str] | None = None
        self._asked = -math.inf

    def has(self, job: str) -> bool:
        """Return whether Slurm has the job. A controller that does not answer is assumed to have it."""
        if time.monotonic() - self._asked > _SECONDS_BETWEEN_QUESTIONS:
            self._jobs, self._asked = _queued_jobs(), time.monotonic()
        return self._jobs is None or job in self._jobs

    def ticket(self, folder: Path) -> Ticket | None:
        """Return the folder's ticket, if Slurm still has its job."""
        ticket = read_ticket(folder)
        return ticket if ticket and self.has(ticket.job) else None


def _queued_jobs() -> set[str] | None:
    if not shutil.which("squeue"):
        return set()
    command = ["squeue", "--noheader", "--array", "--all", "--me", "--format=%i"]
    try:
        ended = subprocess.run(command, capture_output=True, text=True, timeout=_SECONDS_TO_ANSWER)
    except (OSError, subprocess.TimeoutExpired):
        return None
    return None if ended.returncode else set(ended.stdout.split())
