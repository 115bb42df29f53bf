"""Plain explanations of why Hydra can't compose a config."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import product
from typing import Any, cast

from hydra.core.override_parser.types import Glob, Override
from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from pet.config.command import Command, parse_override
from pet.config.loader import load, loader_for
from pet.errors import UserError, did_you_mean, first_line


@contextmanager
def explained(command: Command) -> Iterator[None]:
    """Turn Hydra's complaints into user errors."""
    try:
        yield
    except YAMLError as error:
        raise UserError(f"A config file is not valid YAML: {error}") from error
    except (HydraException, OmegaConfBaseException) as error:
        cause = f" ({first_line(error.__cause__)})" if error.__cause__ else ""
        raise UserError(_diagnose(command) or f"{first_line(error)}{cause}.") from error
    except ValueError as error:
        # Hydra raises this for a choice that is not text, such as task=1, but so may anything in the job.
        if diagnosis := _diagnose(command):
            raise UserError(diagnosis) from error
        raise


def _diagnose(command: Command) -> str | None:
    loader = loader_for(command)
    groups = loader.list_groups("")
    overrides = [override for override in map(parse_override, command.overrides) if override]
    choices = []
    for override in overrides:
        key = override.key_or_group
        if override.is_sweep_override() and not command.multirun:
            return f"{override.input_line} gives several values. Add -m to run each, or give a list as [a,b]."
        if key in groups and not override.is_delete():
            options = loader.get_group_options(key)
            values = _values(override, options)
            if unknown := [value for value in values if value not in options]:
                return unknown_choice(key, unknown[0], options)
            choices.append([f"{key}={value}" for value in values])

    plain = [o for o in overrides if not (o.is_add() or o.is_force_add() or o.is_hydra_override())]
    for chosen in product(*choices):
        try:
            node = load(command, chosen)
        except (HydraException, OmegaConfBaseException):
            return None
        del node["hydra"]
        known = [*groups, *_keys(cast(dict[str, Any], OmegaConf.to_container(node)))]
        for override in plain:
            if override.key_or_group not in known:
                return _unknown_key(override.key_or_group, known, chosen)
    return None


def _values(override: Override, options: list[str]) -> list[str]:
    value: object = override.value()
    if isinstance(value, Glob):
        return value.filter(options)
    if override.is_sweep_override():
        return [text.strip("'") for text in override.sweep_string_iterator()]
    return ["null" if value is None else str(value)]


def _keys(values: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    for key, value in values.items():
        yield prefix + key
        if isinstance(value, Mapping):
            yield from _keys(value, f"{prefix}{key}.")


def unknown_choice(group: str, value: str, options: list[str]) -> str:
    noun = "method" if group == "peft_method" else group
    message = f"Unknown {noun} '{value}'.{did_you_mean(value, options)} The choices are {', '.join(options)}."
    if group == "task" and "." in value:
        return f"{message} For a file, use task=custom task.train={value}."
    return f"{message} For any other model or a folder, use model.name=NAME." if group == "model" else message


def _unknown_key(key: str, known: list[str], chosen: Sequence[str]) -> str:
    section, _, leaf = key.rpartition(".")
    # A right name in the wrong section (`lr`, `train.lr`) is nearer than a look-alike.
    elsewhere = [name for name in known if f".{name}".endswith(f".{leaf}")]
    hint = f" Did you mean {' or '.join(elsewhere)}?" if elsewhere else ""
    if section != "optimizer":
        return f"Unknown key {key}.{hint or did_you_mean(key, known) or ' `pet --help` lists the keys.'}"
    # This section's keys depend on the choice.
    choice = next((f" for {text}" for text in chosen if text.startswith("optimizer=")), "")
    own = [name for name in known if name.startswith(f"{section}.") and not name.endswith(("_", ".name"))]
    return f"Unknown key {key}{choice}.{hint or did_you_mean(key, own)} Its keys are {', '.join(own)}."
