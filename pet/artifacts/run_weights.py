"""A run's artifact, as saved weights."""

from __future__ import annotations

import json
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from pet.artifacts.manifest import ADDED, DELTA, HEAD, INIT, MANIFEST, SEEN, Artifact, open_artifact, reading
from pet.artifacts.peft_folder import CONFIG, PeftFolder
from pet.artifacts.saved_weights import SavedWeights, attach, task_identity
from pet.config.task import TaskConfig
from pet.config.typed import as_plain
from pet.data.copies import Keys
from pet.errors import UserError
from pet.methods import Method, copy_into
from pet.models.options import ModelOptions
from pet.models.pretrained import PretrainedSource
from pet.system.files import fingerprint

if TYPE_CHECKING:
    from torch import Tensor

    from pet.models.model import Model

_MERGE = "Or write it with `pet export --merge`, and set model.name to that folder."


@dataclass
class RunWeights(SavedWeights):
    artifact: Artifact

    def __post_init__(self) -> None:
        manifest = self.artifact.manifest
        self.folder = self.artifact.folder
        self.task = task_identity(manifest.task)
        self.bpe, self.pooling = self.artifact.bpe(), manifest.build.pooling
        # Without the checksum of any nested manifest, which holds the backbone's path.
        tensors = {
            file: value for file, value in self.artifact.checksums.items() if not file.endswith(MANIFEST)
        }
        self.fingerprint = fingerprint([tensors, self.artifact.method().options()])

    def check_backbone(self, pretrained: PretrainedSource, options: ModelOptions) -> None:
        manifest = self.artifact.manifest
        for key in ("pretrained", "config", "bpe", "added_tokens"):
            if (value := getattr(manifest.build, key)) != getattr(options, key):
                raise UserError(
                    f"{self.folder} was trained with model.{key}={json.dumps(value)}. Set the same. {_MERGE}"
                )
        if difference := manifest.backbone.difference(pretrained):
            raise UserError(f"{self.folder} {difference}. Set model to the backbone that it was trained on.")

    @property
    def has_merged(self) -> bool:
        return any(file.startswith(f"{INIT}/") for file in self.artifact.checksums)

    def seen(self) -> Keys:
        return self.artifact.seen("own", "earlier")

    def hides_its_rows(self, task: TaskConfig) -> bool:
        was_own = any(part.train for part in self.artifact.manifest.task.parts)
        return SEEN not in self.artifact.checksums and was_own

    def continued_by(self, method: Method, meta_model: Model) -> bool:
        if bool(self.head(meta_model)) != bool(meta_model.head_parameters()):
            raise UserError(
                f"Only one of {self.folder} and this run generates text. Drop init_from. {_MERGE}"
            )
        earlier = self.artifact.method()
        if type(earlier) is type(method) and earlier.options() == method.options():
            return True
        if not earlier.merges:
            options = [
                f"peft.{k}={v}" for k, v in as_plain(earlier).items() if k not in ("name", "default_lr")
            ]
            same = " ".join([f"peft={earlier.name}", *options])
            raise UserError(
                f"The {earlier.name} weights in {self.folder} can't be merged into the backbone, so only the "
                f"same method can start from them. Use {same}."
            )
        return False

    def load(self, model: Model, method: Method, seed: int) -> None:
        """Use the earlier run's seed, since its method may have drawn tensors that it did not save."""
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
        """Copy only the files that were checked, since any other could be a link to anywhere."""
        prefix = "" if merged else f"{INIT}/"
        for file in [MANIFEST, *self.artifact.checksums]:
            if file.startswith(prefix):
                (copy := folder / file.removeprefix(prefix)).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(self.folder / file, copy)


def open_weights(path: Path, trusted: bool) -> SavedWeights:
    return PeftFolder(path) if (path / CONFIG).exists() else RunWeights(open_artifact(path, trusted))
