"""`artifact.json`: what it takes to rebuild a model around the trained values. Imports no torch."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt
from safetensors.numpy import load_file

from pet.config.schema import Precision
from pet.config.task import TaskConfig, with_nested_settings
from pet.config.typed import Options, as_plain, build, check_class, given_here, untrusted
from pet.config.values import Text
from pet.data.copies import Keys
from pet.errors import UserError, first_line
from pet.methods import Method, load_method
from pet.metrics.own import needs_trust
from pet.models.options import ModelOptions
from pet.models.pretrained import PretrainedSource
from pet.runs.ownership import ARTIFACT_FILES
from pet.system.files import file_fingerprint, fingerprint, write_json
from pet.tasks import Task, Tasks

FORMAT = 2
MANIFEST = "artifact.json"
DELTA = "delta.safetensors"
HEAD = "head.safetensors"
ADDED = "added_tokens.safetensors"  # A run has this if it added tokens.
BPE = "tokenizer.json"  # A run has this if it trained a tokenizer.
SEEN = "seen.safetensors"  # This holds hashes of the training rows. Format 1 has none.
# The earlier weights that were merged into the backbone under `init_from`: an artifact or a peft adapter.
INIT = "init"


@dataclass(frozen=True)
class Backbone(Options):
    name: Text
    revision: Annotated[str, Field(pattern=r"^\w+$")] | None
    fingerprint: Text
    tokenizer_fingerprint: Text
    overrides: Text | None = None  # This is a fingerprint, which format 1 did not record.

    @classmethod
    def of(cls, pretrained: PretrainedSource) -> Self:
        return cls(
            pretrained.name,
            pretrained.revision,
            pretrained.fingerprint,
            pretrained.tokenizer_fingerprint,
            fingerprint([pretrained.overrides]),
        )

    def difference(self, pretrained: PretrainedSource) -> str | None:
        """Say how the pretrained model differs from this backbone, if it does."""
        for part, ours, theirs in (
            ("weights or config", self.fingerprint, pretrained.fingerprint),
            ("tokenizer", self.tokenizer_fingerprint, pretrained.tokenizer_fingerprint),
            ("special tokens", self.overrides, fingerprint([pretrained.overrides])),
        ):
            if ours and ours != theirs:
                revision = f" at revision {self.revision}" if self.revision else ""
                return (
                    f"was trained on the backbone {self.name}{revision}, and {pretrained.name} is a "
                    f"different one: the fingerprint of its {part} is {theirs[:12]}, not {ours[:12]}"
                )
        return None


@dataclass(frozen=True)
class Predicting(Options):
    """This says how the run predicted, so that it can do so again to the last digit."""

    gpu: bool
    precision: Precision
    packed: bool
    batch_size: PositiveInt
    max_tokens: PositiveInt | None


@dataclass(frozen=True)
class Manifest(Options):
    backbone: Backbone
    build: ModelOptions
    method: dict[str, Any]  # This has `_target_` and the options.
    task: TaskConfig
    fitted: list[dict[str, Any]]  # This is what each task drew from the rows, such as thresholds.
    max_length: PositiveInt
    seed: NonNegativeInt
    predicting: Predicting
    sources: dict[str, str]  # These are fingerprints of the user's own classes.

    def write(self, folder: Path) -> None:
        """Write the manifest, with a checksum of each of pet's files that is in the folder by now."""
        write_json(folder / MANIFEST, {"format": FORMAT, **as_plain(self), "files": _checksums(folder)})


@dataclass(frozen=True)
class Artifact:
    """This is an artifact folder whose files have been checked."""

    folder: Path
    manifest: Manifest
    checksums: dict[str, str]
    trusted: bool  # If so, it may name classes that are not pet's own.

    def method(self) -> Method:
        if not self.trusted:
            check_class(str(self.manifest.method.get("_target_")), "methods", self.folder)
        return load_method(self.manifest.method)

    def bpe(self) -> str | None:
        with reading(self.folder):
            return (self.folder / BPE).read_text("utf-8") if self.manifest.build.bpe else None

    def seen(self, *parts: Literal["own", "earlier"]) -> Keys:
        """Return the keys of the rows that its own run trained on, or those behind its `init_from`."""
        with reading(self.folder):
            arrays = load_file(self.folder / SEEN) if SEEN in self.checksums else {}
            return np.concatenate([np.zeros(0, np.uint64), *(arrays[part] for part in parts if arrays)])

    def check_metrics(self, task: Task) -> None:
        for name in filter(needs_trust, [] if self.trusted else {*task.metrics} - given_here):
            raise untrusted(f"the metric {name}", self.folder)

    def tasks(self) -> Tasks:
        for task in self.manifest.task.parts:
            if task.target and not self.trusted:
                check_class(task.target, "tasks", self.folder)
        tasks = Tasks(self.manifest.task)
        tasks.fitted = self.manifest.fitted
        return tasks


def is_artifact(path: Path) -> bool:
    return (path / MANIFEST).exists() or (path / "artifact").is_dir()


def open_artifact(path: Path, trusted: bool) -> Artifact:
    """Open a run's folder, or its `artifact/` alone."""
    if not is_artifact(path):
        raise UserError(_why_no_artifact(path))
    folder = path if (path / MANIFEST).exists() else path / "artifact"
    with reading(folder):
        values = dict(json.loads((folder / MANIFEST).read_bytes()))
        version = values.pop("format")
        if version > FORMAT:
            raise UserError(
                f"{folder} has format {version}, which is newer than this pet's {FORMAT}. Upgrade pet."
            )
        recorded, found = dict(values.pop("files")), _checksums(folder)
        for file in [DELTA, HEAD, *recorded]:
            if file not in found:
                raise ValueError(f"{file} is missing")
            if found[file] != recorded.get(file):
                raise ValueError(f"{file} does not match its checksum")
        try:
            return Artifact(folder, build(Manifest, with_nested_settings(values)), recorded, trusted)
        except UserError as error:
            raise ValueError(f"{MANIFEST}: {str(error).partition('. ')[0]}") from error


@contextmanager
def reading(folder: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, KeyError, TypeError) as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else first_line(error)
        if isinstance(error, json.JSONDecodeError | UnicodeDecodeError):
            reason = f"{MANIFEST} is not valid JSON"
        raise UserError(
            f"{folder} is damaged ({reason}). Copy it again, or repeat the run with force=true."
        ) from error


def _checksums(folder: Path) -> dict[str, str]:
    found = [*(folder / name for name in ARTIFACT_FILES if name != MANIFEST), *(folder / INIT).rglob("*")]
    files = sorted(path for path in found if path.is_file())
    return {path.relative_to(folder).as_posix(): file_fingerprint(path) for path in files}


def _why_no_artifact(path: Path) -> str:
    if not path.is_dir():
        return f"There is no run folder {path}. Give the path that the run printed at its end."
    if (path / "config.yaml").exists() or (path / "result.json").exists():
        return f"{path} has no artifact/: the run failed, is unfinished, or was copied in part. Run it again."
    inside = sorted([*path.glob(f"*/artifact/{MANIFEST}"), *path.glob(f"*/*/artifact/{MANIFEST}")])
    hint = (
        f"Name one of the runs in it, such as {inside[0].parents[1]}."
        if inside
        else "Give the path that a run printed."
    )
    return f"{path} is not a run folder. {hint}"
