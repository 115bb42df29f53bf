"""`init_from`: how a run starts from earlier weights."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pet.artifacts.manifest import reading
from pet.artifacts.run_weights import open_weights
from pet.artifacts.saved_weights import SavedWeights, attach, task_identity
from pet.config.schema import Config
from pet.errors import UserError
from pet.methods import Method, copy_into
from pet.models.options import ModelOptions
from pet.models.pretrained import PretrainedSource

if TYPE_CHECKING:
    from pet.models.model import Model
    from pet.tasks import Tasks


@dataclass(frozen=True)
class InitialWeights:
    saved: SavedWeights
    keeps_head: bool = True
    continues: bool = True  # If not, they are merged into the backbone, and the method starts on top.
    label_scale: tuple[float, float] | None = None  # The kept head is standardized by this mean and sd.

    @property
    def merges(self) -> bool:
        return self.saved.has_merged or not self.continues

    def spec(self) -> dict[str, Any]:
        head = "standardized" if self.label_scale else "kept" if self.keeps_head else "fresh"
        return {"weights": self.saved.fingerprint, "head": head}

    def for_tasks(self, tasks: Tasks) -> InitialWeights:
        """Note how to convert a head that predicts in the labels' units, if the task standardizes those."""
        fitted = tasks[0].fitted
        converts = self.keeps_head and self.saved.in_label_units and "sd" in fitted
        return replace(self, label_scale=(fitted["mean"], fitted["sd"])) if converts else self

    def check_head(self, model: Model) -> None:
        if self.keeps_head and (ours := model.head_parameters()):
            saved = self.saved.head(model)
            if not saved or any(name not in ours or ours[name].shape != saved[name].shape for name in saved):
                raise UserError(f"{self.saved.folder} has no head that fits this task. Set init_head=fresh.")
        if self.label_scale and [*model.head_layers().values()][-1].bias is None:
            raise UserError(
                f"The head of {self.saved.folder} has no bias to give up the labels' mean. "
                "Set task.standardize=false or init_head=fresh."
            )

    def apply(self, model: Model, method: Method, seed: int) -> None:
        """Attach the method, with the saved values if it continues them, and else on top of them."""
        if self.continues:
            self.saved.load(model, method, seed)
        else:
            self.saved.merge(model)
            attach(method, model, seed)
        if self.keeps_head:
            with reading(self.saved.folder):
                saved = self.saved.head(model)
                copy_into({name: p for name, p in model.head_parameters().items() if name in saved}, saved)
        if self.label_scale:
            (mean, sd), last = self.label_scale, [*model.head_layers().values()][-1]
            last.weight.detach().div_(sd)
            last.bias.detach().sub_(mean).div_(sd)


def find_initial_weights(
    config: Config, pretrained: PretrainedSource, trusted: bool
) -> InitialWeights | None:
    if config.init_from is None:
        return None
    path = Path(config.init_from).expanduser()
    if not path.is_dir():
        raise UserError(
            f"init_from={path} is no folder. Give the folder of a finished run or of a peft adapter."
        )
    saved = open_weights(path, trusted)
    saved.check_backbone(pretrained, ModelOptions.of(config))
    cuts = any(part.splits_by_content and len(part.places) < 3 for part in config.task.parts)
    if cuts and saved.hides_its_rows(config.task):
        raise UserError(
            f"{path} does not record the rows that it was trained on, which may be among this run's test "
            "rows. If its file is unchanged or this one is new, set task.split_by=position. "
            "Otherwise give new rows in task.validation and task.test."
        )
    same_task = saved.task == task_identity(config.task)
    keeps_head = same_task if config.init_head == "auto" else config.init_head == "keep"
    if keeps_head and config.model.head_init not in ("auto", None):
        raise UserError(
            "model.head_init has no effect on the head of init_from. Drop it, or set init_head=fresh."
        )
    return InitialWeights(saved, keeps_head)
