"""Composing a config with Hydra, and saying in plain words why one can't be composed."""

import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any, cast

from hydra import version
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.override_parser.types import Glob, Override
from hydra.core.utils import setup_globals
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException
from yaml import YAMLError, safe_load

from pet.config.command import CONF, Command, key_of, left_to_preset, parse_override
from pet.config.schema import Config
from pet.config.typed import as_plain, build, check_class, import_from
from pet.errors import UserError, did_you_mean, first_line

HYDRA_VERSION = "1.3"
# pet's preset has the name of the plugin's own config, which Hydra 1.3 then takes for its schema, as we want.
warnings.filterwarnings("ignore", r"\s*'hydra/launcher/submitit_slurm' is validated against")


def compose(command: Command, refusal: str | None = None) -> Config:
    """The config of one run. Leaves alone any Hydra application that the caller is part of.

    `refusal` is raised if the command is a sweep, or an experiment sweeps over a key that is left to it.
    """
    if refusal and command.multirun:
        raise UserError(refusal)
    with explained(command):
        node = _load(_loader(command), command, command.overrides)
        params = OmegaConf.select(node, "hydra.sweeper.params")
        if refusal and left_to_preset(params or {}, command.overrides):
            raise UserError(refusal)
        del node["hydra"]
    return to_config(node, command)


def choices(command: Command, group: str) -> list[str]:
    return _loader(command).get_group_options(group)


def optimizer_defaults(name: str) -> dict[str, Any]:
    """Of the keys that only some optimizers have."""
    values = dict(safe_load((CONF / "optimizer" / f"{name}.yaml").read_bytes()))
    inherited = [optimizer_defaults(base) for base in values.pop("defaults", []) if base != "_self_"]
    own = {key: tuple(value) if isinstance(value, list) else value for key, value in values.items()}
    return {key: value for each in (*inherited, own) for key, value in each.items() if key != "name"}


def to_config(node: DictConfig, command: Command) -> Config:
    """Resolve and check what Hydra composed, and make the user's own classes importable."""
    try:
        values = OmegaConf.to_container(node, resolve=True, throw_on_missing=True)
    except MissingMandatoryValue as error:
        raise UserError(f"The key {error.full_key} has no value. Give it one.") from error
    except OmegaConfBaseException as error:
        raise UserError(f"Can't resolve {error.full_key}: {first_line(error)}.") from error
    if command.config_dir:
        import_from(command.config_dir)
    config = cast(dict[str, Any], values)
    if isinstance(task := config.get("task"), dict) and isinstance(task.get("tasks"), list):
        task["tasks"] = [_task_of(entry, command) for entry in task["tasks"]]
    return build(Config, config)


def _task_of(entry: Any, command: Command) -> Any:
    """One of `task.tasks`: the name of a task, the path of a file, or the keys of a task=custom."""
    command = replace(command, config_path=CONF, config_name="config", multirun=False)
    if isinstance(entry, dict):
        name, keys = "custom", entry
    elif (name := str(entry)) in choices(command, "task"):
        keys = {}
    elif Path(name).suffix or "/" in name:
        stem = re.sub(r"[^\w-]+", "_", Path(name).name.partition(".")[0])
        name, keys = "custom", {"name": stem, "train": name}
    else:
        raise UserError(_unknown_choice("task", name, choices(command, "task")))
    with explained(command):
        task = OmegaConf.merge(_load(_loader(command), command, [f"task={name}"]).task, _literal(keys))
        return OmegaConf.to_container(task, resolve=True)


def to_yaml(config: Config) -> str:
    """A file from which `--config-path` composes the same config."""
    return OmegaConf.to_yaml(_literal(as_plain(config)))


def read_literal(path: Path, key: str) -> Any:
    """One value of a file that `to_yaml` wrote, or None. No interpolation is resolved."""
    try:
        value = safe_load(path.read_bytes())
        for part in key.split("."):
            value = value[part]
    except (OSError, YAMLError, KeyError, TypeError):
        return None
    return _unescaped(value)


def read_config(path: Path, changes: Command) -> Config:
    """A file that `to_yaml` wrote, with the command's overrides on top.

    No interpolation in it is resolved, and it names only pet's classes unless the command has --config-dir.
    """
    try:
        values = _unescaped(dict(safe_load(path.read_bytes())))
        targets = [("tasks", task["_target_"]) for task in [values["task"], *values["task"]["tasks"]]]
        targets.append(("methods", values["peft"]["_target_"]))
        new = as_plain(compose(changes))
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


def _literal(value: Any) -> Any:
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


def _loader(command: Command) -> ConfigLoaderImpl:
    if version.getbase() is None:
        version.setbase(HYDRA_VERSION)
    setup_globals()
    search_path = create_config_search_path(str(command.config_path))
    if command.config_dir:
        search_path.prepend("command-line", f"file://{command.config_dir}", SearchPathQuery("schema"))
    return ConfigLoaderImpl(search_path)


def _load(loader: ConfigLoaderImpl, command: Command, overrides: Sequence[str]) -> DictConfig:
    node = loader.load_configuration(command.config_name, list(overrides), RunMode.RUN)
    OmegaConf.set_struct(node, False)
    return node


def _diagnose(command: Command) -> str | None:
    loader = _loader(command)
    groups = loader.list_groups("")
    overrides = [override for override in map(parse_override, command.overrides) if override]
    choices = []
    for override in overrides:
        key = override.key_or_group
        if override.is_sweep_override() and not command.multirun:
            return (
                f"{override.input_line} gives several values. Add -m to run each, or write a list as [a,b]."
            )
        if key in groups and not override.is_delete():
            options = loader.get_group_options(key)
            values = _values(override, options)
            if unknown := [value for value in values if value not in options]:
                return _unknown_choice(key, unknown[0], options)
            choices.append([f"{key}={value}" for value in values])

    plain = [o for o in overrides if not (o.is_add() or o.is_force_add() or o.is_hydra_override())]
    for chosen in product(*choices):
        try:
            node = _load(loader, command, chosen)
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


def _unknown_choice(group: str, value: str, options: list[str]) -> str:
    noun = "method" if group == "peft_method" else group
    message = f"Unknown {noun} '{value}'.{did_you_mean(value, options)} The choices are {', '.join(options)}."
    if group == "task" and "." in value:
        return f"{message} For a file, use task=custom task.train={value}."
    return message + (" For any other model or a folder, use model.name=NAME." if group == "model" else "")


def _unknown_key(key: str, known: list[str], chosen: Sequence[str]) -> str:
    section, _, leaf = key.rpartition(".")
    # A right name in the wrong section (`lr`, `train.lr`) is nearer than a look-alike.
    elsewhere = [name for name in known if f".{name}".endswith(f".{leaf}")]
    hint = f" Did you mean {' or '.join(elsewhere)}?" if elsewhere else ""
    if section != "optimizer":
        return f"Unknown key {key}.{hint or did_you_mean(key, known) or ' `pet --help` lists the keys.'}"
    # This section's keys depend on the choice.
    choice = next(
        (f" for {section}={text.partition('=')[2]}" for text in chosen if text.startswith(section)), ""
    )
    own = [name for name in known if name.startswith(f"{section}.") and not name.endswith(("_", ".name"))]
    return f"Unknown key {key}{choice}.{hint or did_you_mean(key, own)} Its keys are {', '.join(own)}."
