"""Weights that were trained before: a run's artifact or a peft adapter, and putting them into a model."""

from __future__ import annotations

import json
import shutil
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from pet.artifacts.manifest import ADDED, DELTA, HEAD, INIT, MANIFEST, SEEN, Artifact, open_artifact, reading
from pet.config.task import TaskConfig
from pet.config.typed import as_plain
from pet.data.copies import Keys
from pet.errors import UserError
from pet.methods import Method, copy_into
from pet.models.options import ModelOptions
from pet.models.pretrained import PretrainedSource
from pet.system.files import fingerprint
from pet.system.randomness import stream_seed

if TYPE_CHECKING:
    from torch import Tensor

    from pet.models.model import Model


class SavedWeights(ABC):
    """Opening one imports no torch."""

    folder: Path
    fingerprint: str
    task: Mapping[str, Any] | None  # As `task_identity` gives it, where it is known.

    bpe: str | None = None  # The tokenizer that was trained with them.

    @abstractmethod
    def check_backbone(self, pretrained: PretrainedSource, build: ModelOptions, writes: bool) -> None: ...

    @property
    def has_merged(self) -> bool:
        """Whether they rest on yet earlier weights."""
        return False

    def seen(self) -> Keys:
        """The keys of the rows that they were trained on, as far as those are known."""
        return np.zeros(0, np.uint64)

    @abstractmethod
    def hides_its_rows(self, task: TaskConfig) -> bool:
        """Whether they may have been trained on this task's rows in another cut, and can't tell which."""

    @abstractmethod
    def continued_by(self, method: Method, meta_model: Model) -> bool:
        """Whether `method` has the same values to train. Uses up the skeleton."""

    @abstractmethod
    def load(self, model: Model, method: Method, seed: int) -> None:
        """Attach a method that continues these weights, and give it their values."""

    @abstractmethod
    def merge(self, model: Model) -> None:
        """Make these weights part of the backbone."""

    @abstractmethod
    def head(self, model: Model) -> dict[str, Tensor]:
        """The tensors that it has of the model's head."""

    @abstractmethod
    def copy_to(self, folder: Path, merged: bool) -> None:
        """Copy whatever went into the backbone, so that the new artifact stands alone."""


@dataclass
class RunWeights(SavedWeights):
    artifact: Artifact

    def __post_init__(self) -> None:
        manifest = self.artifact.manifest
        self.folder = self.artifact.folder
        self.task = task_identity(manifest.task)
        self.bpe = self.artifact.bpe()
        # Without the checksum of any nested manifest, which holds the backbone's path.
        tensors = {
            file: value for file, value in self.artifact.checksums.items() if not file.endswith(MANIFEST)
        }
        self.fingerprint = fingerprint([tensors, self.artifact.method().options()])

    def check_backbone(self, pretrained: PretrainedSource, build: ModelOptions, writes: bool) -> None:
        manifest = self.artifact.manifest
        hint = "Or write it with `pet export --merge`, and set model.name to that folder."
        for key in ("pretrained", "config", "bpe", "added_tokens"):
            if (value := getattr(manifest.build, key)) != getattr(build, key):
                raise UserError(
                    f"{self.folder} was trained with model.{key}={json.dumps(value)}. Set the same. {hint}"
                )
        if difference := manifest.backbone.difference(pretrained):
            raise UserError(f"{self.folder} {difference}. Set model to the backbone that it was trained on.")
        if bool(self.artifact.tasks().head_shapes[0].writing) != writes:
            raise UserError(
                f"Of {self.folder} and this run, one writes text and one has a head. Drop init_from. {hint}"
            )

    @property
    def has_merged(self) -> bool:
        return any(file.startswith(f"{INIT}/") for file in self.artifact.checksums)

    def seen(self) -> Keys:
        return self.artifact.seen("own", "earlier")

    def hides_its_rows(self, task: TaskConfig) -> bool:
        was_own = any(part.train for part in self.artifact.manifest.task.parts)
        return SEEN not in self.artifact.checksums and was_own

    def continued_by(self, method: Method, meta_model: Model) -> bool:
        earlier = self.artifact.method()
        if type(earlier) is type(method) and earlier.options() == method.options():
            return True
        if not earlier.merges:
            options = {
                key: value for key, value in as_plain(earlier).items() if key not in ("name", "default_lr")
            }
            same = " ".join(
                [f"peft={earlier.name}", *(f"peft.{key}={value}" for key, value in options.items())]
            )
            raise UserError(
                f"The {earlier.name} weights in {self.folder} can't be merged into the backbone, "
                "so only the same "
                f"method can start from them. Use {same}."
            )
        return False

    def load(self, model: Model, method: Method, seed: int) -> None:
        """The seed is the earlier run's, whose method may have drawn values that it did not save."""
        from pet.models.storage import upcast
        from pet.system.tensors import read_tensors

        if self.has_merged:
            open_weights(self.folder / INIT, self.artifact.trusted).merge(model)
        attach(method, model, self.artifact.manifest.seed)
        upcast(method.parameters(model).values())
        with reading(self.folder):
            method.load_delta(model, read_tensors(self.folder / DELTA))
            if added := model.added_parameters():
                copy_into(added, read_tensors(self.folder / ADDED))

    def merge(self, model: Model) -> None:
        method = self.artifact.method()
        self.load(model, method, self.artifact.manifest.seed)
        method.merge(model)

    def head(self, model: Model) -> dict[str, Tensor]:
        from pet.system.tensors import read_tensors

        with reading(self.folder):
            return read_tensors(self.folder / HEAD)

    def copy_to(self, folder: Path, merged: bool) -> None:
        """Only the files that were checked are copied: any other could be a link to anywhere."""
        prefix = "" if merged else f"{INIT}/"
        for file in [MANIFEST, *self.artifact.checksums]:
            if file.startswith(prefix):
                (copy := folder / file.removeprefix(prefix)).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(self.folder / file, copy)


def restore(artifact: Artifact, model: Model, method: Method) -> None:
    """Make a freshly loaded backbone the model that the artifact's run trained."""
    earlier = RunWeights(artifact)
    earlier.load(model, method, artifact.manifest.seed)
    with reading(artifact.folder):
        copy_into(model.head_parameters(), earlier.head(model))


def attach(method: Method, model: Model, seed: int) -> None:
    import torch

    torch.manual_seed(stream_seed(seed, "method"))
    method.attach(model)


def open_weights(path: Path, trusted: bool) -> SavedWeights:
    from pet.artifacts.peft_folder import CONFIG, PeftFolder

    return PeftFolder(path) if (path / CONFIG).exists() else RunWeights(open_artifact(path, trusted))


def task_identity(task: TaskConfig) -> dict[str, Any]:
    """Two runs that agree in this can share a head."""
    own: dict[str, Any] = {"name": task.name, "kind": task.kind_name, "labels": task.labels}
    return own | ({"tasks": [*map(task_identity, task.tasks)]} if task.tasks else {})
