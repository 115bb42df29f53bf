"""A run's `checkpoints/`: folders that appear whole or not at all, and are checked before they are used."""

import json
import os
import re
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from pet.errors import PetError, UserError, first_line, is_disk_full
from pet.runs.folder import HISTORY
from pet.system.files import file_fingerprint, fingerprint
from pet.system.logs import log

FORMAT = 1
CHECKPOINTS = "checkpoints"
DRAFT = ".draft"
TENSORS = "tensors.safetensors"
_STATE = "checkpoint.json"


def checkpoints_of(run: Path) -> list[Path]:
    """Return the run's checkpoints, from the oldest to the newest."""
    places = {path: re.fullmatch(r"phase(\d+)-step(\d+)", path.name) for path in run.glob(f"{CHECKPOINTS}/*")}
    order = {path: (int(place[1]), int(place[2])) for path, place in places.items() if place}
    return sorted(order, key=order.__getitem__)


def write_checkpoint(
    run: Path, state: Mapping[str, Any], write_tensors: Callable[[Path], None], count: int
) -> None:
    """Write a checkpoint with the history so far. Once it is on disk, delete all but the last `count`."""
    draft = run / CHECKPOINTS / DRAFT
    shutil.rmtree(draft, ignore_errors=True)
    try:
        draft.mkdir(parents=True)
        write_tensors(draft / TENSORS)
        shutil.copyfile(run / HISTORY, draft / HISTORY)
        whole = {"format": FORMAT, "state": state, "checksums": _checksums(draft, state)}
        (draft / _STATE).write_text(json.dumps(whole, indent=2) + "\n")
        for path in (*draft.iterdir(), draft):
            _sync(path)
        draft.rename(draft.with_name(f"phase{state['phase']}-step{state['step']}"))
        _sync(draft.parent)
    except OSError as error:
        shutil.rmtree(draft, ignore_errors=True)
        kept = checkpoints_of(run)
        cause = "the disk is full" if is_disk_full(error) else error.strerror or first_line(error)
        last = f" The last good one, {kept[-1].name}, is kept." if kept else ""
        hint = "Make room there, and the same command goes on."
        raise PetError(f"Can't save a checkpoint in {draft.parent}: {cause}.{last} {hint}") from error
    for old in checkpoints_of(run)[:-count]:
        shutil.rmtree(old, ignore_errors=True)


def newest_checkpoint(run: Path) -> tuple[Path, dict[str, Any]] | None:
    """Return the newest intact checkpoint and its state. Damaged later ones are removed, to be made again."""
    found = checkpoints_of(run)
    while found:
        folder = found.pop()
        try:
            return folder, _read(folder)
        except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError) as error:
            reason = str(error) if type(error) is ValueError else "a file is missing or can't be read"
            then = f"Falling back to {found[-1].name}." if found else "There is no earlier one."
            log.warning(f"The checkpoint {folder} is damaged ({reason}). {then}")
            shutil.rmtree(folder) if folder.is_dir() and not folder.is_symlink() else folder.unlink()
        except OSError as error:
            raise UserError(f"{folder} can't be read: {error.strerror}.") from error
    return None


def _read(folder: Path) -> dict[str, Any]:
    whole = json.loads((folder / _STATE).read_bytes())
    if whole["format"] > FORMAT:
        raise UserError(f"{folder} has format {whole['format']}, from a later pet. Upgrade pet.")
    for file, checksum in _checksums(folder, whole["state"]).items():
        if checksum != whole["checksums"][file]:
            raise ValueError(f"{file} does not match its checksum")
    return whole["state"]


def _checksums(folder: Path, state: Mapping[str, Any]) -> dict[str, str]:
    return {_STATE: fingerprint([state]), **{f: file_fingerprint(folder / f) for f in (TENSORS, HISTORY)}}


def _sync(path: Path) -> None:
    """Flush the path to disk, or else a machine that loses power could keep the name but not the contents."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
