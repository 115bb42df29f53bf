"""The state of each run under a folder."""

import os
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from pet.errors import UserError
from pet.runs.attempts import place_of, read_attempt
from pet.runs.checkpoints import checkpoints_of
from pet.runs.folder import ATTEMPT, HISTORY, LOCK, LOG, read_history, run_folders
from pet.runs.keys import RunKeys
from pet.runs.locks import is_claimed
from pet.runs.queue import TICKET, Queue
from pet.runs.result import RESULT, read_result

STATES = ("finished", "stopped", "running", "queued", "interrupted", "failed", "damaged")
_SIGNS_OF_A_RUN = {RESULT, HISTORY, ATTEMPT, TICKET, LOCK}


class Status(NamedTuple):
    folder: Path
    state: str
    detail: str
    logs: list[Path]
    keys: RunKeys
    date: datetime  # The run was last worked on then.


def statuses(root: Path) -> list[Status]:
    queue = Queue()
    found = (_status(folder, queue) for folder in run_folders(root, lambda f: bool(f & _SIGNS_OF_A_RUN)))
    return sorted(filter(None, found), key=lambda status: (STATES.index(status.state), status.folder))


def _status(folder: Path, queue: Queue) -> Status | None:
    ticket = queue.ticket(folder)
    logs = [path for path in (folder / LOG, *([Path(ticket.log)] if ticket else [])) if path.exists()]
    slurm = f"Slurm job {ticket.job}" if ticket else ""

    def status(state: str, *details: str) -> Status:
        return Status(folder, state, "; ".join(filter(None, details)), logs, _keys(folder), _date(folder))

    if is_claimed(folder):
        return status("running", _progress(folder), slurm)
    if ticket:
        return status("queued", slurm, _checkpoint(folder))
    try:
        result = read_result(folder)
        if result and result.finished:
            score = result.metrics["validation"][result.metric]
            repeat = "its repeat is unfinished" if place_of(folder) != folder else ""
            return status("finished", f"validation {result.metric} {score:.4f}", repeat)
        if result and result.status == "stopped":
            return status("stopped", f"a tuning trial, after step {result.steps:,}")
        if result:
            return status("failed", result.error.partition("\n")[0].rstrip("."), _checkpoint(folder))
    except UserError as error:
        return status("damaged", str(error).removeprefix(f"{folder}{os.sep}"))
    except (KeyError, TypeError, ValueError, AttributeError):
        return status("damaged", f"{RESULT} is incomplete")
    if not any((folder / file).exists() for file in (ATTEMPT, HISTORY, TICKET)):
        return None  # This job was refused before it began.
    return status("interrupted", _progress(folder), _checkpoint(folder) or "no checkpoint")


def _keys(folder: Path) -> RunKeys:
    with suppress(UserError):
        return RunKeys(folder, read_result(folder) or read_attempt(folder))
    return RunKeys(folder, None)


def _date(folder: Path) -> datetime:
    times = []
    for path in (place_of(folder) / name for name in _SIGNS_OF_A_RUN - {LOCK}):
        with suppress(OSError):
            times.append(path.stat().st_mtime)
    return datetime.fromtimestamp(max(times, default=0) or folder.stat().st_mtime).astimezone()


def _progress(folder: Path) -> str:
    """Describe how far the run is. The history has no lines for the phases before the last."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        if (planned := read_attempt(folder)) and (history := read_history(place_of(folder))):
            return f"step {history[-1]['step']:,} of {planned.spec['train']['steps']:,}"
    return ""


def _checkpoint(folder: Path) -> str:
    return "".join(f"checkpoint {newest.name}" for newest in checkpoints_of(place_of(folder))[-1:])
