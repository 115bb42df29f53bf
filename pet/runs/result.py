"""`result.json`: how a run ended."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pet.errors import Diverged, PetError, UserError, describe, is_disk_full
from pet.system.files import write_json
from pet.system.logs import log

# The version of the whole run folder. The artifact has one of its own, because it can travel alone.
FORMAT = 1
RESULT = "result.json"
ENDED = ("finished", "stopped")  # The statuses of a run that has no more training to do.

Result = dict[str, Any]


@dataclass(frozen=True)
class Run:
    """What `pet.run` returns."""

    result: Result  # As in result.json. After a dry run, its status is "planned".
    path: Path


def write_result(folder: Path, result: Result) -> None:
    write_json(folder / RESULT, result)


@contextmanager
def recording_failure(folder: Path, result: Result) -> Iterator[None]:
    """An interrupt is no failure: it leaves the run unfinished, without a result."""
    try:
        yield
    except Exception as error:
        log.debug("The run failed.", exc_info=True)
        failure = error
        if is_disk_full(error):
            failure = PetError(
                f"Can't write to {folder}: the disk is full. Its checkpoints are kept. "
                "Make room there, and the same command goes on."
            )
        with suppress(OSError):
            write_result(folder, failed(result, failure))
        if failure is error:
            raise
        raise failure from error


def failed(result: Result, error: Exception) -> Result:
    return result | {"status": "failed", "error": describe(error), "diverged": isinstance(error, Diverged)}


def read_result(folder: Path) -> Result | None:
    """None if the run has not ended."""
    path = folder / RESULT
    if not path.is_file():
        return None
    try:
        result = json.loads(path.read_bytes())
        newer = result["format"] > FORMAT
    except OSError as error:
        raise UserError(f"{path} can't be read: {error.strerror}.") from error
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{path} is damaged. Delete it to train the run again.") from error
    if newer:
        raise UserError(f"{path} has format {result['format']}, from a later pet. Upgrade pet.")
    return result


def finished_result(folder: Path) -> Result | None:
    result = read_result(folder)
    return result if result and result.get("status") == "finished" else None
