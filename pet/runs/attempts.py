"""An attempt at a run: its place, what it takes over from the one before, and what it leaves behind.

A kill can come between any two lines here, so each leaves a state from which `tidy` or `attempt` goes on.
"""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pet.config.schema import Config
from pet.config.stored import read_literal, to_yaml
from pet.errors import Diverged, PetError, UserError
from pet.runs.checkpoints import checkpoints_of
from pet.runs.folder import ATTEMPT, CONFIG, HISTORY, INCOMING, LOG, REPEAT
from pet.runs.locks import claimed
from pet.runs.ownership import checkpoint_files, outputs_of, progress_of, remove
from pet.runs.result import RESULT, Result, finished_result, read_result, write_result
from pet.runs.tracking import track_failure
from pet.system.files import write_atomically


def place_of(folder: Path) -> Path:
    """Return the folder in which an unfinished attempt has its files."""
    return folder / REPEAT if (folder / REPEAT).is_dir() else folder


@contextmanager
def attempt(folder: Path) -> Iterator[Path]:
    """Yield the folder to write to. A finished run is replaced only when its repeat has finished too."""
    place = folder / REPEAT if finished_result(folder) else place_of(folder)
    place.mkdir(exist_ok=True)
    remove(place, outputs_of(place))
    try:
        yield place
    except BaseException as error:
        if isinstance(error, Diverged):  # It would only diverge again.
            remove(place, checkpoint_files(place))
        if place != folder and not checkpoints_of(place) and not finished_result(place):
            shutil.rmtree(place, ignore_errors=True)
        raise
    tidy(folder)


def begin(place: Path, config: Config, planned: Result, checkpoint: Path | None) -> None:
    write_result(place, planned, ATTEMPT)
    write_atomically(place / CONFIG, to_yaml(config))
    write_atomically(place / HISTORY, (checkpoint / HISTORY).read_bytes() if checkpoint else b"")


def read_attempt(folder: Path) -> Result | None:
    """Return the plan of an attempt that has not finished."""
    with suppress(UserError):
        return read_result(place_of(folder), ATTEMPT)
    return None


def is_untidy(folder: Path) -> bool:
    """Return whether a finished run was killed while it was cleaning up."""
    left = (folder / ATTEMPT).exists() or (folder / INCOMING).exists()
    return left or finished_result(folder / REPEAT) is not None


def tidy(folder: Path) -> None:
    """Finish cleaning up after an attempt that has written its result."""
    if finished_result(folder / REPEAT):
        remove(folder, [*outputs_of(folder), *progress_of(folder)])
        (folder / REPEAT).rename(folder / INCOMING)
    if (folder / INCOMING).exists():
        _move_into(folder / INCOMING, folder)
    if (folder / ATTEMPT).exists() and (result := read_result(folder)) and result.has_ended:
        if not read_literal(folder / CONFIG, "train.keep_checkpoints"):
            remove(folder, checkpoint_files(folder))
        (folder / ATTEMPT).unlink()


def record_failure(folder: Path, config: Config, planned: Result, error: PetError) -> None:
    """Record the failure of a job that could not do so, as it crashed or failed before it had a folder."""
    with suppress(PetError, OSError), claimed(folder):
        result = read_result(folder) or planned
        if not result.finished and result.error != str(error):
            write_result(folder, planned.with_failure(error))
            with (folder / LOG).open("a", encoding="utf-8", errors="backslashreplace") as log:
                print(error, *getattr(error, "__notes__", []), sep="\n", file=log)
            track_failure(config, planned, folder)


def _move_into(source: Path, folder: Path) -> None:
    """Move the files across, the result last. Subfolders are merged, so that the user's files stay."""
    for path in sorted(source.iterdir(), key=lambda path: path.name == RESULT):
        there = folder / path.name
        if path.is_dir() and there.is_dir() and not (path.is_symlink() or there.is_symlink()):
            _move_into(path, there)
        else:
            path.rename(there)
    source.rmdir()
