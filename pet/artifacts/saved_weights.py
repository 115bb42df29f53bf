"""Weights that were trained before: a run's artifact or a peft adapter, and putting them into a model."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from pet.config.schema import Pooling
from pet.config.task import TaskConfig
from pet.data.copies import Keys
from pet.methods import Method
from pet.models.options import ModelOptions
from pet.models.pretrained import PretrainedSource
from pet.system.randomness import stream_seed

if TYPE_CHECKING:
    from torch import Tensor

    from pet.models.model import Model


class SavedWeights(ABC):
    """These are weights that were trained before. Opening them imports no torch."""

    folder: Path
    fingerprint: str
    task: Mapping[str, Any] | None  # This is their `task_identity`, if it is known.

    bpe: str | None = None  # This tokenizer was trained with them.
    pooling: Pooling | None = None  # Their head reads this.
    in_label_units: bool = False  # If so, their head predicts a number as it is, and not standardized.

    @abstractmethod
    def check_backbone(self, pretrained: PretrainedSource, options: ModelOptions) -> None: ...

    @property
    def has_merged(self) -> bool:
        """Say whether they rest on yet earlier weights."""
        return False

    def seen(self) -> Keys:
        """Return the keys of the rows that they were trained on, as far as those are known."""
        return np.zeros(0, np.uint64)

    @abstractmethod
    def hides_its_rows(self, task: TaskConfig) -> bool:
        """Say whether they may have trained on this task's rows in another split, and can't tell which."""

    @abstractmethod
    def continued_by(self, method: Method, meta_model: Model) -> bool:
        """Say whether `method` trains the same parameters. This uses up the meta model."""

    @abstractmethod
    def load(self, model: Model, method: Method, seed: int) -> None:
        """Attach a method that continues these weights, and give it their values."""

    @abstractmethod
    def merge(self, model: Model) -> None:
        """Make these weights part of the backbone."""

    @abstractmethod
    def head(self, model: Model) -> dict[str, Tensor]:
        """Return the tensors that it has of the model's head."""

    @abstractmethod
    def copy_to(self, folder: Path, merged: bool) -> None:
        """Copy whatever went into the backbone, so that the new artifact stands alone."""


def attach(method: Method, model: Model, seed: int) -> None:
    import torch

    torch.manual_seed(stream_seed(seed, "method"))
    method.attach(model)


def task_identity(task: TaskConfig) -> dict[str, Any]:
    """Return what two runs must agree in to share a head."""
    own: dict[str, Any] = {"name": task.name, "kind": task.kind_name, "labels": task.labels}
    return own | ({"tasks": [*map(task_identity, task.tasks)]} if task.tasks else {})
