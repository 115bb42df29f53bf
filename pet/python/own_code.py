"""A user's functions and classes as files under `--config-dir`, which any process can import."""

import inspect
import re
from dataclasses import MISSING, dataclass, fields
from importlib import invalidate_caches
from pathlib import Path
from typing import Any

import yaml

from pet.config.command import CONF
from pet.config.stored import escaped
from pet.config.typed import given_here
from pet.errors import UserError
from pet.methods import Method
from pet.python.cells import module_source
from pet.system.files import fingerprint, write_atomically

_DEFAULT_LR = 1e-3


@dataclass(frozen=True)
class OwnCode:
    folder: Path

    def import_path(self, code: Any) -> str:
        """Return `module.name`. What a notebook or the main script defines gets a module of its own."""
        name = getattr(code, "__qualname__", "")
        if not name.isidentifier():
            raise UserError(f"{code!r:.80} has no name at the top level. Define it there, with def or class.")
        self.folder.mkdir(parents=True, exist_ok=True)
        module = code.__module__
        if module == "__main__":
            source = module_source(code)
            module = f"cell_{fingerprint([source])[:8]}"
            write_atomically(self.folder / f"{module}.py", source)
            invalidate_caches()
        given_here.add(path := f"{module}.{name}")
        return path

    def method_choice(self, cls: Any) -> str:
        """Write a method's YAML file from the defaults of its fields, and return its name for `peft=`."""
        if not (inspect.isclass(cls) and issubclass(cls, Method)):
            raise UserError(
                f"peft takes a method's name or a subclass of pet.methods.Method, not {cls!r:.60}."
            )
        if "__dataclass_fields__" not in vars(cls) and (
            inspect.get_annotations(cls).keys() - vars(Method).keys()
        ):
            raise UserError(f"{cls.__name__} has options, so put @dataclass above it.")
        name = re.sub(r"(?<=[a-z]{2})(?=[A-Z])", "_", cls.__name__).lower()
        values = {"default_lr": _DEFAULT_LR, **_inherited_defaults(cls), "name": name}
        for field in fields(cls):
            made = MISSING if field.default_factory is MISSING else field.default_factory()
            if (default := getattr(cls, field.name, made)) is not MISSING:
                values |= (
                    {field.name: None, f"default_{cls.knob}": default}
                    if field.name == cls.knob
                    else {field.name: default}
                )
        values = {"_target_": ""} | values | {"_target_": self.import_path(cls)}
        text = f"# @package peft\n{yaml.safe_dump(escaped(values), sort_keys=False)}"
        choice = f"{name}_{fingerprint([text])[:8]}"
        write_atomically(self.folder / "peft_method" / f"{choice}.yaml", text)
        return choice


def _inherited_defaults(cls: type) -> dict[str, Any]:
    """Return the YAML values of the nearest of pet's methods that the class builds on, if there is one."""
    files = (yaml.safe_load(path.read_bytes()) for path in (CONF / "peft_method").glob("*.yaml"))
    by_target = {values["_target_"]: values for values in files}
    targets = (f"{base.__module__}.{base.__name__}" for base in cls.__mro__)
    return next(filter(None, map(by_target.get, targets)), {})
