"""From a command to the typed config of one run."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException
from yaml import safe_load

from pet.config.command import CONF, LATER_KEYS, Command, key_of, left_to_preset
from pet.config.diagnosis import explained, unknown_choice
from pet.config.loader import choices, composed
from pet.config.schema import Config
from pet.config.stored import check_config_path, escaped
from pet.config.task import with_nested_settings
from pet.config.typed import build, import_from
from pet.errors import UserError, first_line


def compose(command: Command, refusal: str | None = None) -> Config:
    """Compose the command's config. If given, `refusal` is raised for a sweep, including an experiment's."""
    if refusal and command.multirun:
        raise UserError(refusal)
    check_config_path(command)
    with explained(command):
        node, params = composed(command, command.overrides)
    if refusal and left_to_preset(params, command.overrides):
        raise UserError(refusal)
    return to_config(node, command)


def output_dir_of(command: Command) -> Path:
    """Return the output_dir of a command that need not be complete yet."""
    deciding = [text for text in command.overrides if key_of(text) in ("output_dir", "experiment")]
    check_config_path(command)
    with explained(command):
        return Path(composed(command, deciding).node.output_dir).expanduser()


def optimizer_defaults(name: str) -> dict[str, Any]:
    """Return this optimizer's defaults for the keys that only some optimizers have."""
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
    config = LATER_KEYS | cast(dict[str, Any], values)
    if isinstance(task := config.get("task"), dict) and isinstance(task.get("tasks"), list):
        task["tasks"] = [_task_of(entry, command) for entry in task["tasks"]]
    built = build(Config, with_nested_settings(config))
    for name in built.method_lrs.keys() - {built.peft.get("name")}:
        if name not in (methods := choices(replace(command, config_path=CONF), "peft_method")):
            raise UserError(f"method_lrs.{name}: {unknown_choice('peft_method', name, methods)}")
    return built


def _task_of(entry: Any, command: Command) -> Any:
    """Compose an entry of `task.tasks`: a task's name, a file's path, or the keys of a task=custom."""
    command = replace(command, config_path=CONF, config_name="config", multirun=False)
    if isinstance(entry, dict):
        name, keys = "custom", entry
    elif (name := str(entry)) in choices(command, "task"):
        keys = {}
    elif Path(name).suffix or "/" in name:
        stem = re.sub(r"[^\w-]+", "_", Path(name).name.partition(".")[0])
        name, keys = "custom", {"name": stem, "train": name}
    else:
        raise UserError(unknown_choice("task", name, choices(command, "task")))
    with explained(command):
        task = OmegaConf.merge(composed(command, [f"task={name}"]).node.task, escaped(keys))
        return OmegaConf.to_container(task, resolve=True)
