"""A folder that peft saved, as earlier weights."""

from __future__ import annotations

import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pet.artifacts.saved_weights import SavedWeights, attach, task_identity
from pet.config.task import TaskConfig
from pet.errors import UserError, first_line
from pet.methods import Method
from pet.models.options import ModelOptions
from pet.models.pretrained import PretrainedSource
from pet.system.files import file_fingerprint, fingerprint
from pet.system.logs import log

if TYPE_CHECKING:
    from torch import Tensor

    from pet.models.model import Model

CONFIG = "adapter_config.json"
WEIGHTS = "adapter_model.safetensors"
# What pet's own exports add: their format, task and split, their backbone's fingerprint, and any added
# tokens and pooling.
NOTES = "pet.json"
NOTES_FORMAT = 2
PREFIX = "base_model.model."

# Keys that don't change what given tensors compute. Which layers have any, the tensors' names tell.
_INCIDENTAL = {
    *("task_type", "peft_version", "auto_mapping", "base_model_name_or_path", "revision", "inference_mode"),
    *("target_modules", "exclude_modules", "layers_to_transform", "layers_pattern", "modules_to_save"),
    *("feedforward_modules", "lora_dropout", "vera_dropout", "projection_prng_key"),
}


class PeftFolder(SavedWeights):
    in_label_units = True

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        if not (folder / WEIGHTS).is_file():
            raise UserError(
                f"{folder} has no {WEIGHTS}, and pet loads no pickles. Save the adapter as safetensors."
            )
        with self._reading():
            self._values = dict(json.loads((folder / CONFIG).read_bytes()))
            self._notes = dict(json.loads((folder / NOTES).read_bytes())) if (folder / NOTES).exists() else {}
            if self._notes.get("format", NOTES_FORMAT) > NOTES_FORMAT:
                raise UserError(f"{folder / NOTES} has a format that is newer than this pet's. Upgrade pet.")
        if "averaging" in self._notes:  # pet averages without the block that the export adds.
            self._values["layer_replication"] = None
        if "num_virtual_tokens" in self._values:
            raise UserError(f"{folder} holds virtual tokens, which init_from takes only from a run's folder.")
        if self._values.get("megatron_config") or self._values.get("peft_type") == "XLORA":
            raise UserError(
                f"{folder} would make peft load further code or files. Give init_from a plain adapter."
            )
        self.task, self.pooling = self._notes.get("task"), self._notes.get("pooling")
        self.fingerprint = fingerprint([file_fingerprint(folder / WEIGHTS), _defining(self._values)])

    def hides_its_rows(self, task: TaskConfig) -> bool:
        return self.task == task_identity(task) and self._notes.get("split_by") != "content"

    def check_backbone(self, pretrained: PretrainedSource, options: ModelOptions) -> None:
        if self._notes.get("added_tokens"):
            raise UserError(
                f"{self.folder} has added tokens, which init_from takes only from a run's folder."
            )
        if not options.pretrained:
            raise UserError(f"{self.folder} adapts pretrained weights. Drop model.pretrained=false.")
        base = str(self._notes.get("backbone") or self._values.get("base_model_name_or_path") or "")
        if "backbone_fingerprint" in self._notes:
            if self._notes["backbone_fingerprint"] != pretrained.fingerprint:
                raise UserError(
                    f"{self.folder} was trained on the backbone {base}, and {pretrained.name} is a "
                    "different one. Set model to the backbone that it was trained on."
                )
        elif Path(base).name != Path(pretrained.name).name:
            log.warning(
                f"{self.folder} names its backbone '{base}'. Check that {pretrained.name} is the same."
            )

    def continued_by(self, method: Method, meta_model: Model) -> bool:
        if not method.has_peft_adapter or method.computes_start:
            return False
        saved = {name: tensor.shape for name, tensor in self._tensors(meta_model, head=False).items()}
        trial = replace(method)
        trial.attach(meta_model)
        ours = trial.peft_adapter(meta_model)
        assert ours
        if {PREFIX + name: shape for name, shape in saved.items()} != {
            n: t.shape for n, t in ours.tensors.items()
        }:
            return False
        return _defining(ours.config.to_dict()) == _defining(self._config().to_dict())

    def load(self, model: Model, method: Method, seed: int) -> None:
        tensors = self._tensors(model, head=False)
        attach(method, model, seed)
        self._set(model.network, tensors)

    def merge(self, model: Model) -> None:
        from peft import get_peft_model

        from pet.models.quantization import hiding_bitsandbytes

        tensors, config = self._tensors(model, head=False), self._config()
        adapted = tensors.keys() - model.backbone_parameters().keys()
        config.target_modules = [
            name
            for name, module in model.network.named_modules()
            if next(module.children(), None) is None and any(key.startswith(f"{name}.") for key in adapted)
        ]
        config.task_type = config.modules_to_save = config.exclude_modules = config.layers_to_transform = None
        if not config.target_modules:
            raise UserError(f"{self.folder} adapts no layer that this model has. Set model to its backbone.")
        with self._reading():
            with hiding_bitsandbytes():
                wrapper: Any = get_peft_model(model.network, config)
            self._set(wrapper, tensors)
            wrapper.merge_and_unload()

    def head(self, model: Model) -> dict[str, Tensor]:
        saved = self._tensors(model, head=True)
        # Training goes on from the logits as they were before the export's calibration.
        with self._reading():
            if calibration := self._notes.get("calibration"):
                scaled = [name for name in saved if name.rpartition(".")[0] == calibration["layer"]]
                saved |= {name: saved[name] * calibration["temperature"] for name in scaled}
        if not (averaging := self._notes.get("averaging")):
            return saved
        # The export's two layers, between which the activation is linear, were one.
        with self._reading():
            inner, last = (
                {key: saved[f"{layer}.{key}"] for key in ("weight", "bias")} for layer in averaging["head"]
            )
            weight, bias = last["weight"] @ inner["weight"], last["weight"] @ inner["bias"] + last["bias"]
        return {"heads.0.classifier.weight": weight, "heads.0.classifier.bias": bias}

    def copy_to(self, folder: Path, merged: bool) -> None:
        if merged:
            folder.mkdir(parents=True)
            for file in (CONFIG, WEIGHTS, *([NOTES] if "averaging" in self._notes else [])):
                shutil.copyfile(self.folder / file, folder / file)

    def _config(self) -> Any:
        from peft import PeftConfig

        with self._reading():
            return PeftConfig.from_peft_type(**self._values)

    def _tensors(self, model: Model, head: bool) -> dict[str, Tensor]:
        """Return the head's tensors, or the others, named as in the model."""
        from pet.system.tensors import read_tensors

        with self._reading():
            saved = read_tensors(self.folder / WEIGHTS)
            if averaging := self._notes.get("averaging"):
                saved = {key: t for key, t in saved.items() if f".{averaging['block']}." not in key}
        # An adapter of a model without any head lacks the first part of each name.
        base = model.architecture.base
        parts = {name for name, _ in base.named_children() if base is not model.network}
        found = {}
        for key, tensor in saved.items():
            name = key.removeprefix(PREFIX)
            name = f"{model.network.base_model_prefix}.{name}" if name.partition(".")[0] in parts else name
            if (key.startswith(PREFIX) and model.architecture.is_head(name)) == head:
                found[name] = tensor
        return found

    def _set(self, target: Any, tensors: Mapping[str, Tensor]) -> None:
        from peft import set_peft_model_state_dict

        # peft names what the layers share, such as VeRA's matrices, without the whole prefix.
        named = {name if name.startswith("base_model.") else PREFIX + name: t for name, t in tensors.items()}
        with self._reading():
            report: Any = set_peft_model_state_dict(target, named)
            if report.unexpected_keys:
                raise ValueError(f"the model has no place for {report.unexpected_keys[0]}")

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (UserError, MemoryError):
            raise
        except Exception as error:  # peft and the readers of its files each have errors of their own.
            raise UserError(
                f"Can't use the adapter in {self.folder} ({first_line(error)}). "
                "Check that it is whole, and that model is the backbone that it was trained on."
            ) from error


def _defining(config: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in config.items() if key not in _INCIDENTAL}
