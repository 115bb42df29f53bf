"""Which files of a run's folder are pet's. People keep notes, exports and data there too, and those stay."""

import json
import re
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from pet.config.stored import read_literal
from pet.errors import UserError
from pet.runs.checkpoints import CHECKPOINTS, DRAFT, checkpoints_of
from pet.runs.folder import ATTEMPT, CONFIG, HISTORY, INCOMING, LOCK, LOG, REPEAT, TENSORBOARD
from pet.runs.queue import TICKET
from pet.runs.result import RESULT

ARTIFACT_FILES = [
    *("artifact.json", "delta.safetensors", "head.safetensors", "added_tokens.safetensors"),
    *("tokenizer.json", "seen.safetensors", "init"),
]
_BY_SPLIT = ["predictions", "mistakes", "groups", "influence"]
_FOLDERS = [*_BY_SPLIT, "artifact", "submission", CHECKPOINTS, "wandb", TENSORBOARD]
_FILES = [RESULT, ATTEMPT, CONFIG, HISTORY, LOG, LOCK, TICKET]
_WANDB = ["run-*", "offline-run-*", "latest-run", "debug*.log"]


def outputs_of(folder: Path) -> list[Path]:
    """List what an attempt makes anew, whether or not it is there. The result comes first."""
    splits = {*_splits(folder), *_splits(folder / REPEAT)}
    tasks = [read_literal(folder / CONFIG, "task"), *(read_literal(folder / CONFIG, "task.tasks") or [])]
    submitted = [name for task in filter(None, tasks) for name in task["submission"]["files"].values()]
    return [
        *(folder / RESULT, folder / HISTORY),
        *(folder / "artifact" / name for name in ARTIFACT_FILES),
        *(p for kind in _BY_SPLIT for p in folder.glob(f"{kind}/*.jsonl") if p.stem in splits),
        *(path for path in folder.glob("submission/*") if path.name in submitted),
    ]


def progress_of(folder: Path) -> list[Path]:
    """List what an attempt takes over from the one before."""
    logs = (path for pattern in _WANDB for path in folder.glob(f"wandb/{pattern}"))
    return [*checkpoint_files(folder), *logs, *tensorboard_files(folder), folder / ATTEMPT, folder / CONFIG]


def tensorboard_files(folder: Path) -> list[Path]:
    """List the logs, and the subfolders with the settings, which are named by the time."""
    own = r"events\.out\.tfevents\..*|\d{10}\.\d+"
    return [path for path in folder.glob(f"{TENSORBOARD}/*") if re.fullmatch(own, path.name)]


def checkpoint_files(folder: Path) -> list[Path]:
    return [*checkpoints_of(folder), folder / CHECKPOINTS / DRAFT]


def is_part_of_a_run(path: Path) -> bool:
    """Return whether pet wrote this file for some run or artifact."""
    for folder in path.parents:
        if (folder / "artifact.json").is_file() and path.relative_to(folder).parts[0] in ARTIFACT_FILES:
            return True
        if _splits(folder):
            own = {*outputs_of(folder), *progress_of(folder), *(folder / name for name in [*_FILES, REPEAT])}
            return not own.isdisjoint([path, *path.parents])
    return False


def remove(folder: Path, paths: Iterable[Path]) -> None:
    """Remove these paths of a run, and then those of pet's subfolders that are left empty."""
    for path in paths:
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)
    for name in _FOLDERS:
        with suppress(OSError):
            (folder / name).rmdir()


def refuse_links(folder: Path) -> None:
    """Refuse a link in place of one of pet's files, since pet would write or delete outside the folder."""
    hint = "Remove it, or put a copy there."
    for place in (folder, folder / REPEAT, folder / INCOMING):
        for path in (place / name for name in [REPEAT, INCOMING, *_FILES, *_FOLDERS]):
            if path.is_symlink():
                raise UserError(f"{path} is a link, and pet writes only inside a run's folder. {hint}")


def _splits(folder: Path) -> list[str]:
    splits: list[str] = []
    for name in (RESULT, ATTEMPT):
        with suppress(OSError, ValueError, KeyError, TypeError):
            if "identity" in (result := json.loads((folder / name).read_bytes())):
                splits += result["rows"]
    return splits
