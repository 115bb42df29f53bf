"""`init_from`: how a run starts from earlier weights."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pet.artifacts.saved_weights import SavedWeights, attach, open_weights, task_identity
from pet.config.schema import Config
from pet.errors import UserError
from pet.methods import Method
from pet.models.options import ModelOptions
from pet.models.pretrained import PretrainedSource

if TYPE_CHECKING:
    from pet.models.model import Model


@dataclass(frozen=True)
class InitialWeights:
    earlier: SavedWeights
    keeps_head: bool

    def spec(self) -> dict[str, Any]:
        return {"weights": self.earlier.fingerprint, "head": "kept" if self.keeps_head else "fresh"}

    def check_head(self, meta_model: Model) -> None:
        if self.keeps_head and meta_model.head_parameters():
            ours, saved = meta_model.head_parameters(), self.earlier.head(meta_model)
            if not saved or any(name not in ours or ours[name].shape != saved[name].shape for name in saved):
                raise UserError(
                    f"{self.earlier.folder} has no head that fits this task. Set init_head=fresh."
                )

    def apply(self, model: Model, method: Method, continues: bool, seed: int) -> None:
        """Attach the method: with the earlier values if it continues them, and else on top of them."""
        if continues:
            self.earlier.load(model, method, seed)
        else:
            self.earlier.merge(model)
            attach(method, model, seed)
        if self.keeps_head:
            for name, tensor in self.earlier.head(model).items():
                model.network.get_parameter(name).detach().copy_(tensor)


def find_initial_weights(
    config: Config, pretrained: PretrainedSource, writes: bool, trusted: bool
) -> InitialWeights | None:
    if config.init_from is None:
        return None
    path = Path(config.init_from).expanduser()
    if not path.is_dir():
        raise UserError(
            f"init_from={path} is no folder. Give the folder of a finished run or of a peft adapter."
        )
    earlier = open_weights(path, trusted)
    earlier.check_backbone(pretrained, ModelOptions.of(config), writes)
    cuts = any(part.splits_by_content and len(part.places) < 3 for part in config.task.parts)
    if cuts and earlier.hides_its_rows(config.task):
        raise UserError(
            f"{path} does not record the rows that it was trained on, "
            "which may be among this run's test rows. "
            "If its file is unchanged or this one is new, set task.split_by=position. "
            "Otherwise give new rows in task.validation and task.test."
        )
    same_task = earlier.task == task_identity(config.task)
    keeps_head = same_task if config.init_head == "auto" else config.init_head == "keep"
    if keeps_head and config.model.head_init:
        raise UserError(
            "model.head_init has no effect on the head of init_from. Drop it, or set init_head=fresh."
        )
    return InitialWeights(earlier, keeps_head)
