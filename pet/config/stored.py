"""A run's `config.yaml`. Its text stays text: reading it resolves no interpolation."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf
from yaml import YAMLError, safe_load

from pet.config.command import CONF, LATER_KEYS, Command, key_of
from pet.config.schema import Config
from pet.config.task import with_nested_settings
from pet.config.typed import as_plain, build, check_class, untrusted
from pet.errors import UserError, first_line
from pet.metrics.own import needs_trust

_SIGNS_OF_A_RUN = ["result.json", "attempt.json", "history.jsonl", "run.log", "artifact", "checkpoints"]


def to_yaml(config: Config) -> str:
    """Return the text of a file from which `--config-path` composes the same config."""
    return OmegaConf.to_yaml(escaped(as_plain(config)))


def read_literal(path: Path, key: str) -> Any:
    """Return one value of a file that `to_yaml` wrote, or None. No interpolation is resolved."""
    try:
        value = safe_load(path.read_bytes())
        for part in key.split("."):
            value = value[part]
    except (OSError, YAMLError, KeyError, TypeError):
        return None
    return _unescaped(value)


def read_literals(path: Path) -> dict[str, Any]:
    """Return all values of such a file by their dotted keys, or none if it can't be read."""
    try:
        return flattened(_unescaped(dict(safe_load(path.read_bytes()))))
    except (OSError, YAMLError, TypeError, ValueError):
        return {}


def flattened(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in values.items():
        flat |= (
            flattened(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {f"{prefix}{key}": value}
        )
    return flat


def read_config(path: Path, changes: Command, changed: Config) -> Config:
    """Read a file that `to_yaml` wrote, and set the keys of `changes` to their values in `changed`.

    No interpolation in it is resolved, and it names only pet's classes unless the command has --config-dir.
    """
    try:
        values = LATER_KEYS | _unescaped(dict(safe_load(path.read_bytes())))
        _check_trust(path, values, changes)
        new = as_plain(changed)
        for key in sorted(map(key_of, changes.overrides), key=len):
            *sections, leaf = ("peft" if key == "peft_method" else key).split(".")
            old, asked = values, new
            for section in sections:
                old, asked = old[section], asked[section]
            # A run that resumes on other hardware must keep its precision.
            kept = {"precision": old[leaf]["precision"]} if key == "hardware" else None
            old[leaf] = asked[leaf] | kept if kept else asked[leaf]
    except (OSError, YAMLError, KeyError, TypeError, ValueError) as error:
        raise UserError(f"{path} can't be used ({first_line(error)}). Repeat the first command.") from error
    return build(Config, with_nested_settings(values))


def check_config_path(command: Command) -> None:
    """Before Hydra reads a run's folder, make sure that it finds only the plain values that pet writes.

    Hydra would call a file's callbacks, resolve its interpolations, and take launchers from beside it.
    """
    folder = command.config_path
    path = folder / f"{command.config_name.removesuffix('.yaml')}.yaml"
    if folder == CONF or not path.is_file():
        return
    is_run = any(os.path.lexists(folder / name) for name in _SIGNS_OF_A_RUN)
    if not is_run and read_literal(path, "defaults") is not None:
        return  # These are the user's own configs, which a command names to have them run.
    try:
        values = dict(safe_load(text := path.read_text("utf-8")))
        faults = {
            "a folder hydra/ beside it": os.path.lexists(folder / "hydra"),
            "a @package line": bool(re.search(r"(?m)^\W*#\s*@package", text)),
            "an interpolation": escaped(_unescaped(values)) != values,
            **{f"the key {key}": key in values for key in ("hydra", "defaults")},
        }
        for fault in filter(faults.get, faults):
            raise UserError(f"{path} has {fault}, which pet never writes. A run is only data: remove that.")
        _check_trust(path, values, command)
    except (OSError, YAMLError, KeyError, TypeError, ValueError) as error:
        raise UserError(f"{path} is not a run's config ({first_line(error)}). Copy it again.") from error


def _check_trust(path: Path, values: Mapping[str, Any], command: Command) -> None:
    """Refuse a stored config that names code other than pet's, unless the command allows it."""
    tasks = [values["task"], *values["task"]["tasks"]]
    metrics = (str(name) for task in tasks for name in [task["metric"], *task["metrics"]])
    for name in filter(needs_trust, [] if command.config_dir else metrics):
        raise untrusted(f"the metric {name}", path.parent)
    targets = [("tasks", task["_target_"]) for task in tasks]
    for package, target in [*targets, ("methods", values["peft"]["_target_"])]:
        if target and not command.config_dir:
            check_class(str(target), package, path.parent)
    key = "model.trust_remote_code"
    if values["model"]["trust_remote_code"] and key not in map(key_of, command.overrides):
        raise UserError(f"{path.parent} runs its model's Python files. If you trust them, add {key}=true.")


def escaped(value: Any) -> Any:
    """Escape `${`, so that text stays text when the config is read again."""
    return _in_all_text(value, r"(\\*)\$\{", r"\1\1\\${")


def _unescaped(value: Any) -> Any:
    return _in_all_text(value, r"(\\*)\1\\\$\{", r"\1${")


def _in_all_text(value: Any, pattern: str, replacement: str) -> Any:
    if isinstance(value, dict):
        return {key: _in_all_text(item, pattern, replacement) for key, item in value.items()}
    if isinstance(value, list):
        return [_in_all_text(item, pattern, replacement) for item in value]
    return re.sub(pattern, replacement, value) if isinstance(value, str) else value
