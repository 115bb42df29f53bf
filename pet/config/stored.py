"""A run's `config.yaml`. Its text stays text: reading it resolves no interpolation."""

import re
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf
from yaml import YAMLError, safe_load

from pet.config.command import LATER_KEYS, Command, key_of
from pet.config.schema import Config
from pet.config.typed import as_plain, build, check_class
from pet.errors import UserError, first_line


def to_yaml(config: Config) -> str:
    """A file from which `--config-path` composes the same config."""
    return OmegaConf.to_yaml(escaped(as_plain(config)))


def read_literal(path: Path, key: str) -> Any:
    """One value of a file that `to_yaml` wrote, or None. No interpolation is resolved."""
    try:
        value = safe_load(path.read_bytes())
        for part in key.split("."):
            value = value[part]
    except (OSError, YAMLError, KeyError, TypeError):
        return None
    return _unescaped(value)


def read_config(path: Path, changes: Command, changed: Config) -> Config:
    """A file that `to_yaml` wrote, with the command's overrides on top, as they are in `changed`.

    No interpolation in it is resolved, and it names only pet's classes unless the command has --config-dir.
    """
    try:
        values = LATER_KEYS | _unescaped(dict(safe_load(path.read_bytes())))
        targets = [("tasks", task["_target_"]) for task in [values["task"], *values["task"]["tasks"]]]
        targets.append(("methods", values["peft"]["_target_"]))
        new = as_plain(changed)
        for key in sorted(map(key_of, changes.overrides), key=len):
            *sections, leaf = ("peft" if key == "peft_method" else key).split(".")
            old, asked = values, new
            for section in sections:
                old, asked = old[section], asked[section]
            # Other hardware is chosen to go on with the same run, and so in the same precision.
            kept = {"precision": old[leaf]["precision"]} if key == "hardware" else None
            old[leaf] = asked[leaf] | kept if kept else asked[leaf]
    except (OSError, YAMLError, KeyError, TypeError, ValueError) as error:
        raise UserError(
            f"{path} can't be used ({first_line(error)}). Run the first command again."
        ) from error
    for package, target in targets:
        if target and not changes.config_dir:
            check_class(str(target), package, path.parent)
    key = "model.trust_remote_code"
    if read_literal(path, key) and key not in map(key_of, changes.overrides):
        raise UserError(
            f"{path.parent} runs the Python files of its model. If you trust them, add {key}=true."
        )
    return build(Config, values)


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
