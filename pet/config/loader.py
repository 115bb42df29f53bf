"""Hydra's composition, apart from any Hydra application that the caller is part of."""

import re
import warnings
from collections.abc import Mapping, Sequence
from copy import deepcopy
from functools import lru_cache
from typing import Any, NamedTuple

from hydra import version
from hydra.core.utils import setup_globals
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from pet.config.command import CONF, Command, key_of
from pet.config.hydra_internals import apply_overrides, config_loader

HYDRA_VERSION = "1.3"
# pet's preset has the name of the plugin's own config, which Hydra 1.3 then takes for its schema, as we want.
warnings.filterwarnings("ignore", r"\s*'hydra/launcher/submitit_slurm' is validated against")


class Composed(NamedTuple):
    node: DictConfig  # Hydra's own keys are left out.
    sweep: Mapping[str, Any]  # This is a preset's `hydra.sweeper.params`.


def composed(command: Command, overrides: Sequence[str]) -> Composed:
    """Compose the overrides. Merging files is most of the work, so each choice of pet's own is cached."""
    is_own = (command.config_path, command.config_dir) == (CONF, None)
    if not is_own or any(re.search("^hydra|[/@]", key_of(text)) for text in overrides):
        return _split_off_hydra(load(command, overrides))
    groups = {path.name for path in CONF.iterdir()}
    chosen = tuple(text for text in overrides if key_of(text) in groups)
    edits = tuple((path, path.stat().st_mtime_ns) for path in CONF.rglob("*.yaml"))
    node, sweep = deepcopy(_of_files(command.config_name, chosen, edits))
    OmegaConf.set_struct(node, True)
    apply_overrides(node, [text for text in overrides if text not in chosen])
    OmegaConf.set_struct(node, False)
    return Composed(node, sweep)


@lru_cache(256)
def _of_files(config_name: str, chosen: tuple[str, ...], edits: object) -> Composed:
    """Merge the chosen files. `edits` is only part of the cache key, so that an edited file is read again."""
    return _split_off_hydra(load(Command([], [], False, CONF, config_name, None), chosen))


def _split_off_hydra(node: DictConfig) -> Composed:
    sweep = dict(OmegaConf.select(node, "hydra.sweeper.params") or {})
    del node["hydra"]
    return Composed(node, sweep)


def load(command: Command, overrides: Sequence[str]) -> DictConfig:
    node = loader_for(command).load_configuration(command.config_name, list(overrides), RunMode.RUN)
    OmegaConf.set_struct(node, False)
    return node


def method_keys(command: Command) -> set[str]:
    files = loader_for(command).repository
    found = (files.load_config(f"peft_method/{name}.yaml") for name in choices(command, "peft_method"))
    return {f"peft.{key}" for file in found if file for key in file.config}


def choices(command: Command, group: str) -> list[str]:
    return loader_for(command).get_group_options(group)


def loader_for(command: Command) -> Any:
    if version.getbase() is None:
        version.setbase(HYDRA_VERSION)
    setup_globals()
    return config_loader(command.config_path, command.config_dir)
