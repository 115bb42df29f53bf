"""Turning plain config values into dataclasses, with errors that name the key."""

import json
import re
import sys
from collections.abc import Callable, Mapping
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from pydantic import ConfigDict, TypeAdapter, ValidationError

from pet.config.sources import current_class
from pet.errors import UserError, first_line

T = TypeVar("T")

# These replace the messages in which pydantic speaks of JSON's types.
_DEMANDS = {
    **dict.fromkeys(["list_type", "tuple_type"], "it should be a list, written as [a,b]"),
    **dict.fromkeys(["dict_type", "dataclass_type"], "it is a group of keys, each set on its own"),
}


# These import paths name the objects that the caller has handed to pet, so a stored run may use them.
given_here: set[str] = set()

_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


class Options:
    """A dataclass that is filled from the config inherits from this, to be strict about types and keys."""

    __pydantic_config__: ClassVar[ConfigDict] = ConfigDict(
        strict=True, extra="forbid", allow_inf_nan=False, defer_build=True
    )


def build(cls: type[T], values: Mapping[str, Any], prefix: str = "") -> T:
    """Check `values` against the dataclass `cls`. Messages call its keys `<prefix><field>`."""
    try:
        # Strict validation builds dataclasses and tuples only from JSON.
        return _adapter(cls).validate_json(json.dumps(values))
    except ValidationError as error:
        raise UserError(_explain(error, values, prefix)) from None


def as_plain(options: Any) -> dict[str, Any]:
    """Return the dataclass as plain values. This is the inverse of `build`."""
    return _adapter(type(options)).dump_python(options, mode="json", by_alias=True)


def import_from(folder: Path) -> None:
    """Let `locate` find the user's modules in this folder."""
    if str(folder) not in sys.path:
        sys.path.append(str(folder))


def locate(target: str, base: type[T], key: str) -> type[T]:
    """Import and return the subclass of `base` that the config names in `key`."""
    module, _, name = target.rpartition(".")
    try:
        cls = current_class(import_module(module), name)
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise UserError(
            f"{key}={target} can't be imported ({first_line(error)}). "
            "Write it as module.Class, and pass the module's folder with --config-dir."
        ) from error
    if not (isinstance(cls, type) and issubclass(cls, base)):
        raise UserError(f"{key}={target} must be a subclass of {base.__module__}.{base.__name__}.")
    return cls


def check_class(target: str, package: str, folder: Path) -> None:
    """Refuse a stored run's class unless it is in that package of pet's."""
    if target not in given_here and not re.fullmatch(rf"pet\.{package}\.\w+\.\w+", target):
        raise untrusted(f"the class {target}", folder)


def untrusted(code: str, folder: Path) -> UserError:
    return UserError(
        f"{folder} needs {code}, which is not pet's own. "
        "If you trust it, pass its module's folder with --config-dir (config_dir= in Python)."
    )


def _explain(error: ValidationError, values: Mapping[str, Any], prefix: str) -> str:
    lines: dict[str, str] = {}
    for fault in error.errors():
        if fault["type"] == "missing":
            key = prefix + ".".join(map(str, fault["loc"]))
            lines[key] = f"The key {key} is missing. Give it a value."
            continue
        path, value = _follow(fault["loc"], values)
        key = prefix + ".".join(path)
        if fault["type"] == "unexpected_keyword_argument":
            lines[key] = f"Unknown key {key}: nothing would read it. `pet --help` lists the keys."
        else:
            demand = _DEMANDS.get(fault["type"], fault["msg"].replace("Input should", "it should"))
            shown = value if isinstance(value, str) else json.dumps(value)
            # A union fails once per member. The first failure is shown, with any literals that it allows.
            if key not in lines:
                lines[key] = f"{key}={shown} is not valid: {demand[0].lower()}{demand[1:]}."
            elif fault["type"] == "literal_error":
                lines[key] = f"{lines[key].removesuffix('.')}, or {fault['ctx']['expected']}."
    return "\n".join(lines.values())


def _follow(location: tuple[int | str, ...], value: Any) -> tuple[list[str], Any]:
    """Return the keys in an error's location and the value there, without union members or list indices."""
    path = []
    for part in location:
        in_groups = isinstance(value, list) and isinstance(part, int) and isinstance(value[part], Mapping)
        if not (in_groups or (isinstance(value, Mapping) and part in value)):
            break
        path.append(str(part))
        value = value[part]
    return path, value
