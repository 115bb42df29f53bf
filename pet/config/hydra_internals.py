"""The private names of Hydra that pet needs, to read a command line and to compose without an application."""

from collections.abc import Sequence
from pathlib import Path

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.utils import create_config_search_path, get_args_parser
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.types import RunMode
from omegaconf import DictConfig

argument_parser = get_args_parser


def config_loader(config_path: Path, config_dir: Path | None) -> ConfigLoaderImpl:
    search_path = create_config_search_path(str(config_path))
    if config_dir:
        search_path.prepend("command-line", f"file://{config_dir}", SearchPathQuery("schema"))
    return ConfigLoaderImpl(search_path)


def apply_overrides(node: DictConfig, overrides: Sequence[str]) -> None:
    """Set values in a config that has been composed, as Hydra does at the end of composing."""
    parsed = OverridesParser.create().parse_overrides([*overrides])
    ConfigLoaderImpl.validate_sweep_overrides_legal(parsed, RunMode.RUN, from_shell=True)
    ConfigLoaderImpl._apply_overrides_to_config(parsed, node)
