"""Any further method of the peft library that wraps linear layers, chosen with peft.type.

Every key under `peft` that pet does not know is an option of that method's config class.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any, Self

from pydantic import PositiveFloat

from pet.config.values import Text
from pet.errors import UserError, did_you_mean, first_line
from pet.methods.lora import STABILISED_ALPHA
from pet.methods.method import UnknownOption
from pet.methods.peft_layers import PeftLayers
from pet.system.logs import log

if TYPE_CHECKING:
    from peft import PeftConfig

    from pet.models.model import Model

# pet sets these itself, or they would make peft import a module that the config names.
_RESERVED = {
    *("target_modules", "target_parameters", "modules_to_save", "task_type", "peft_type", "peft_version"),
    *("inference_mode", "base_model_name_or_path", "revision", "auto_mapping", "runtime_config"),
    *("megatron_config", "megatron_core", "layer_replication", "alora_invocation_tokens"),
}

# In these types, the option `r` sets the size.
RANKED = {
    *("DEFT", "DELORA", "GLORA", "GRALORA", "HIRA", "HRA", "LILY", "LOHA", "LOKR", "LORA", "MISS", "PACA"),
    *("PEANUT", "PSOFT", "PVERA", "RANDLORA", "SHIRA", "VBLORA", "VERA"),
}
# These options scale an update by alpha / r. The last two types have conventions of their own for that ratio.
_ALPHAS = {"LORA": "lora_alpha", "PACA": "paca_alpha", **dict.fromkeys(["GRALORA", "LOHA", "LOKR"], "alpha")}
_OWN_ALPHAS = {"PSOFT": "psoft_alpha", "RANDLORA": "randlora_alpha"}


@dataclass
class Other(PeftLayers):
    type: Text
    settings: dict[str, Any]
    alpha_ratio: PositiveFloat | None = None  # A run of 0.1.0 lacks this, and has peft's own alpha.

    rewrites_weights = True
    merges = True

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> Self:
        own = {field.name for field in fields(cls)}
        further = {key: value for key, value in options.items() if key not in own}
        known = {key: value for key, value in options.items() if key in own}
        if isinstance(settings := known.get("settings", {}), dict):
            known["settings"] = settings | further
        return super().from_options(known)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.type = self.type.upper()
        if self.type in RANKED:
            self.knob = "r"  # type: ignore[misc]
        if self.type not in _ALPHAS or _ALPHAS[self.type] in self.settings:
            self.alpha_ratio = None
        if self.settings:
            self._config_class()

    def options(self) -> dict[str, Any]:
        own = {key: value for key, value in super().options().items() if value is not None}
        return {key: value for key, value in own.items() if key != "settings"} | self.settings

    def knob_values(self, model: Model) -> Sequence[int]:
        step = self._setting("gralora_k") if self.type == "GRALORA" else 1
        # SHiRA trains as many entries of a weight as a LoRA of its rank has.
        ceiling = self.ceiling(model) // (2 if self.type == "SHIRA" else 1)
        ranks = range(step, max(step, ceiling) + 1, step)
        return ranks[::-1] if self.type == "RANDLORA" else ranks  # A lower rank takes it more bases.

    def resized(self, value: float) -> Self:
        """Keep alpha / r as it is."""
        changes: dict[str, float] = {"r": int(value)}
        key = (_ALPHAS | _OWN_ALPHAS).get(self.type)
        if key and not self.alpha_ratio and not self.settings.get("use_rslora"):
            changes[key] = self._setting(key) / self._setting("r") * value
        return replace(self, settings=self.settings | changes)

    def _setting(self, key: str) -> Any:
        return self.settings.get(key, getattr(self._config_class(), key))

    def peft_config(self, model: Model, layers: list[str]) -> PeftConfig:
        scale = {}
        if self.alpha_ratio:
            is_stabilised = self.settings.get("use_rslora")
            scale[_ALPHAS[self.type]] = (
                STABILISED_ALPHA if is_stabilised else self.alpha_ratio * self._setting("r")
            )
        return self._config_class()(target_modules=layers, **self.settings, **scale)

    def _config_class(self) -> Any:
        """Return peft's config class, after checking the type and the names of its options."""
        from peft import PEFT_TYPE_TO_CONFIG_MAPPING

        options = {
            kind.value: [field.name for field in fields(cls) if field.init]
            for kind, cls in PEFT_TYPE_TO_CONFIG_MAPPING.items()
        }
        # AdaLoRA would run here without its schedule and its penalty.
        kinds = sorted(kind for kind in options if "target_modules" in options[kind] and kind != "ADALORA")
        if self.type not in kinds:
            raise UserError(
                f"peft=other has no peft.type={self.type}.{did_you_mean(self.type, kinds)} The choices are "
                f"{', '.join(kinds)}. AdaLoRA and virtual tokens are methods of their own: see `pet methods`."
            )
        allowed = [key for key in options[self.type] if key not in _RESERVED]
        for key in self.settings:
            if key not in allowed:
                keys = [f"peft.{name}" for name in ["targets", *allowed]]
                raise UnknownOption(
                    f"Unknown key peft.{key} for peft.type={self.type}.{did_you_mean(f'peft.{key}', keys)} "
                    f"Its keys are {', '.join(keys)}.",
                    key,
                )
        return PEFT_TYPE_TO_CONFIG_MAPPING[self.type]  # type: ignore[index]

    def _check_variants(self) -> None:
        """Refuse the options that peft leaves to a pass over the data, a callback or a further loss."""
        for key, value in self.settings.items():
            is_variant = value and (key == "use_asa" or (key.endswith("_config") and key != "loftq_config"))
            needs_data = key == "init_lora_weights" and str(value).lower() in ("eva", "lora_ga", "corda")
            if is_variant or needs_data:
                raise UserError(
                    f"peft.{key}={value} needs steps that peft=other does not take, "
                    f"so the run would be plain {self.type} under another name. "
                    "Drop it, or try peft=eva or peft=lora_ga."
                )

    def attach(self, model: Model) -> None:
        import torch

        if is_meta := model.network.device.type == "meta":
            self._check_variants()
            # Some of these methods decompose the weights as they are built, and so need real ones.
            for name in model.find_layers(self.targets):
                for parameter in model.network.get_submodule(name).to_empty(device="cpu").parameters():
                    torch.nn.init.normal_(parameter)
        before = None if is_meta else model.eval().sample_outputs().detach()
        try:
            super().attach(model)
            after = None if is_meta else model.eval().sample_outputs().detach()
        except (UserError, MemoryError):
            raise
        except Exception as error:  # Each of peft's methods checks its options and the model in its own way.
            raise UserError(
                f"peft.type={self.type} does not fit this model or these options ({first_line(error)}). "
                "Change its options or peft.targets, or choose another type."
            ) from error
        if before is not None and after is not None and not torch.allclose(before, after, atol=1e-3):
            log.warning(f"With these options, peft's {self.type} does not start as the pretrained function.")
