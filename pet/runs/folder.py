"""A run's folder: where it is, and the files in it."""

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from pet.config.schema import Config
from pet.runs.events import Event, history_line
from pet.system.files import json_line, write_atomically

CONFIG, HISTORY, LOG = "config.yaml", "history.jsonl", "run.log"
ATTEMPT, LOCK = "attempt.json", ".lock"
TENSORBOARD = "tensorboard"
REPEAT = ".repeat"  # A finished run is trained again here.
INCOMING = ".incoming"  # The repeat gets this name once it has finished and the old files are gone.


def study_folder(config: Config) -> Path:
    return Path(config.output_dir).expanduser() / config.study


def find_folder(study: Path, name: Sequence[str], identity: str) -> Path:
    """Return the run's folder. The identity alone finds it, so a moved or renamed model repeats nothing."""
    for folder in sorted(study.glob(f"*-{identity}")):
        return folder
    words = (re.sub(r"[^\w.-]+", "_", word)[:40].strip("._") for word in name)
    return study / "-".join([*words, identity])


def run_folders(root: Path, is_run: Callable[[set[str]], bool]) -> Iterator[Path]:
    """Yield the folders under `root` that `is_run` accepts, given the names of their files.

    Links are followed, so that a study can be put together from runs that lie elsewhere.
    """
    seen = set()
    for name, folders, files in os.walk(root, followlinks=True):
        found, real = is_run({*files}), os.path.realpath(name)
        visible = sorted(folder for folder in folders if not folder.startswith(".") and folder != "wandb")
        folders[:] = [] if found or real in seen else visible
        if found and real not in seen:
            yield Path(name)
        seen.add(real)


def append_history(folder: Path, event: Event) -> None:
    if line := history_line(event):
        with (folder / HISTORY).open("a", encoding="utf-8") as file:
            file.write(json_line(line))


def read_history(folder: Path) -> list[dict[str, Any]]:
    """Return the history's lines, without a last one that is still being written."""
    return [json.loads(line) for line in (folder / HISTORY).read_bytes().split(b"\n")[:-1]]


def write_predictions(folder: Path, split: str, predictions: Iterable[Mapping[str, Any]]) -> None:
    write_atomically(folder / "predictions" / f"{split}.jsonl", "".join(map(json_line, predictions)))


def write_groups(folder: Path, split: str, groups: Iterable[str | None]) -> list[int]:
    """Write and return each row's group as a number, so that no text is quoted. No groups need no file."""
    numbers: dict[str | int, int] = {}
    rows = [numbers.setdefault(group or place, len(numbers)) for place, group in enumerate(groups)]
    if len(numbers) < len(rows):
        write_atomically(folder / "groups" / f"{split}.jsonl", "".join(map(json_line, rows)))
    return rows


def write_influence(folder: Path, split: str, influence: Iterable[float]) -> None:
    write_atomically(folder / "influence" / f"{split}.jsonl", "".join(map(json_line, influence)))


def submission_path(folder: Path, file: str) -> Path:
    return folder / "submission" / file


def write_submission(folder: Path, file: str, predictions: Iterable[tuple[int, str | int]]) -> None:
    """Write a benchmark's submission file: JSON Lines for SuperGLUE, and TSV for GLUE."""
    if file.endswith(".jsonl"):
        lines = [json_line({"idx": index, "label": prediction}) for index, prediction in predictions]
    else:
        lines = ["index\tprediction\n", *(f"{n}\t{answer}\n" for n, (_, answer) in enumerate(predictions))]
    write_atomically(submission_path(folder, file), "".join(lines))
