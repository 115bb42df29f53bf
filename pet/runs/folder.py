"""A run's folder: where it is, who may write to it, and the files in it."""

import re
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from pet.config.compose import to_yaml
from pet.config.schema import Config
from pet.errors import PetError, UserError
from pet.files import json_line, write_atomically
from pet.logs import log
from pet.runs.events import Event, history_line
from pet.runs.result import RESULT, finished_result

_LOCK = ".lock"
_REPEAT = ".repeat"


def study_folder(config: Config) -> Path:
    return Path(config.output_dir).expanduser() / config.study


def find_folder(study: Path, name: Sequence[str], identity: str) -> Path:
    """The identity alone finds a run, so that a change of name, such as a moved model's, repeats nothing."""
    for folder in sorted(study.glob(f"*-{identity}")):
        return folder
    words = (re.sub(r"[^\w.-]+", "_", word)[:40].strip("._") for word in name)
    return study / "-".join([*words, identity])


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Hold the folder against other processes. The system frees the lock of one that dies."""
    lock = FileLock(folder / _LOCK)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire(blocking=False)
    except Timeout:
        raise PetError(f"Another process is working on {folder}. Wait for it, or stop it.") from None
    except OSError as error:
        raise UserError(f"Can't write to {folder}: {error.strerror}. Choose another output_dir.") from error
    try:
        yield
    finally:
        lock.release()


@contextmanager
def attempt(folder: Path) -> Iterator[Path]:
    """An empty place to write the run. A finished run is replaced only when its repeat has finished too."""
    if finished_result(folder) is None:
        if (folder / "config.yaml").exists():
            log.info("An earlier attempt at this run did not finish. Starting again from the first step.")
        _clear(folder, keep={_LOCK, "run.log"})
        yield folder
        return
    repeat = folder / _REPEAT
    shutil.rmtree(repeat, ignore_errors=True)
    repeat.mkdir()
    try:
        yield repeat
    except BaseException:
        shutil.rmtree(repeat, ignore_errors=True)
        raise
    (folder / RESULT).unlink()
    _clear(folder, keep={_LOCK, "run.log", _REPEAT})
    for path in sorted(repeat.iterdir(), key=lambda path: path.name == RESULT):
        path.rename(folder / path.name)
    repeat.rmdir()


def begin(folder: Path, config: Config) -> None:
    write_atomically(folder / "config.yaml", to_yaml(config))
    (folder / "history.jsonl").touch()


def append_history(folder: Path, event: Event) -> None:
    if line := history_line(event):
        with (folder / "history.jsonl").open("a", encoding="utf-8") as file:
            file.write(json_line(line))


def write_predictions(folder: Path, split: str, predictions: Iterable[Mapping[str, Any]]) -> None:
    write_atomically(folder / "predictions" / f"{split}.jsonl", "".join(map(json_line, predictions)))


def submission_path(folder: Path, file: str) -> Path:
    return folder / "submission" / file


def write_submission(folder: Path, file: str, predictions: Iterable[str]) -> None:
    lines = (f"{index}\t{prediction}\n" for index, prediction in enumerate(predictions))
    write_atomically(submission_path(folder, file), "index\tprediction\n" + "".join(lines))


def _clear(folder: Path, keep: set[str]) -> None:
    for path in folder.iterdir():
        if path.name not in keep:
            shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()
