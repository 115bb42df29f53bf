"""The file or folder that a command writes: what it may not be, and how it is whole or left as it was."""

import os
import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import IO
from uuid import uuid4

from pet.config.stored import read_literal
from pet.config.task import column_names
from pet.data.sources.formats.workbook import sheet_titles
from pet.data.spelling import quoted
from pet.errors import UserError, first_line
from pet.runs.folder import CONFIG
from pet.runs.ownership import is_part_of_a_run
from pet.shipping.opening import OpenedRun
from pet.system.logs import log

SHEET = "predictions"


def check_output(output: str | None, source: str, run: OpenedRun) -> None:
    """Refuse to replace a file that the user can't have meant to lose."""
    if output in (None, "-") or not (path := Path(output or "").expanduser()).is_file():
        return
    places = [
        name for task in run.tasks for place in task.config.places.values() for name in column_names(place)
    ]
    places += filter(None, [read_literal(run.path / CONFIG, "data.dir")])
    losses = {
        "the rows to predict": _is_standard_input(path) if source == "-" else _has_rows(source, path),
        "the run's own data": any(_has_rows(str(place), path) for place in places),
        "a file of a run": is_part_of_a_run(path.resolve()),
        "a file of the backbone": path.parent.resolve() == run.pretrained.folder.resolve(),
    }
    for what in filter(losses.get, losses):
        raise UserError(f"--output {path} would overwrite {what}. Name another file.")
    if (sheets := sheet_titles(path)) not in ([], [SHEET]):
        raise UserError(f"--output {path} would lose its sheets {quoted(sheets)}. Name another file.")


def _is_standard_input(path: Path) -> bool:
    with suppress(OSError, ValueError, AttributeError):
        return os.path.samestat(os.fstat(sys.stdin.fileno()), path.stat())
    return False


def _has_rows(place: str, path: Path) -> bool:
    """Say whether the file is that place, or a split's file in that folder."""
    given = Path(place).expanduser()
    if not given.is_dir():
        return given.exists() and given.samefile(path)
    is_split = re.match(r"(?i)(train|val|dev|eval|test)\w*[.-]", path.name)
    return bool(is_split) and given.resolve() in path.resolve().parents


@contextmanager
def drafted(path: Path) -> Iterator[IO[bytes]]:
    """Open a file that gets its name only when it is whole. An unfinished one is kept beside it."""
    if path.is_dir():
        raise UserError(f"--output {path} is a folder. Name a file.")
    if (path.exists() and not path.is_file()) or path.absolute().parent in (Path("/dev"), Path("/dev/fd")):
        with path.open("ab") as stream:
            yield stream
        return
    target = path.resolve() if path.is_symlink() else path  # A link stays one.
    names = (f"{target.name}.partial{number if number > 1 else ''}" for number in count(1))
    draft = next(each for each in map(target.with_name, names) if not os.path.lexists(each))
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        file = draft.open("xb")
    except OSError as error:
        raise UserError(f"Can't write {path}: {error.strerror}. Choose another --output.") from error
    try:
        with file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
    except BaseException:
        if draft.stat().st_size:
            log.warning(f"The predictions so far are in {draft}.")
        else:
            draft.unlink()
        raise
    draft.replace(target)
    log.info(f"Wrote {path}.")


@contextmanager
def drafted_folder(folder: Path) -> Iterator[Path]:
    """Give a folder that replaces `folder`, which is absent or empty, once it is whole."""
    draft = folder.resolve().with_name(f".pet-export-{uuid4().hex}")
    try:
        draft.mkdir(parents=True)
        yield draft
        if folder.is_dir():  # It may be someone's working directory, and so must stay the same one.
            for path in draft.iterdir():
                shutil.move(path, folder)
        else:
            draft.rename(folder)
    except OSError as error:
        raise UserError(
            f"Can't write {folder}: {error.strerror or first_line(error)}. Choose another folder."
        ) from error
    finally:
        shutil.rmtree(draft, ignore_errors=True)
