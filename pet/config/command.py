"""The command line, tidied so that Hydra reads it as the user meant it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from hydra._internal.utils import get_args_parser
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException
from omegaconf import OmegaConf

from pet.errors import UserError

_PACKAGE = Path(__file__).parent.parent
# A wheel carries conf/ inside the package; a checkout has it alongside.
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"

# Paths and names, which stay text even when they look like numbers, lists or functions.
_TEXT_KEYS = {
    *("study", "output_dir", "data.dir", "data.cache_dir", "model.name", "wandb.project", "wandb.entity"),
    *("init_from", "baseline"),
    *("task.name", "task.text", "task.text_pair", "task.label", "task.source.hub", "task.source.folder"),
}


@dataclass(frozen=True)
class Command:
    flags: list[str]
    overrides: list[str]
    multirun: bool
    config_path: Path
    config_name: str
    config_dir: Path | None


def tidy(arguments: Sequence[str]) -> Command:
    """Accept `peft=`, `model=org/name`, flags in any position, and paths and names as they were typed."""
    parser = get_args_parser()
    parser.error = _refuse  # type: ignore[method-assign]
    parsed = parser.parse_intermixed_args(arguments)
    if parsed.experimental_rerun:
        raise UserError("pet loads no pickles. To repeat a run, use --config-path RUN force=true.")
    if sum(map(bool, (parsed.run, parsed.multirun, parsed.cfg, parsed.info, parsed.shell_completion))) > 1:
        _refuse("only one of --run, --multirun, --cfg, --info and --shell-completion can be given")
    if parsed.resolve and not (parsed.cfg or parsed.help):
        _refuse("--resolve goes with --cfg")
    config_path = _folder("--config-path", parsed.config_path) if parsed.config_path else CONF
    flags = [argument for argument in arguments if argument not in parsed.overrides]
    if parsed.config_path:
        # Hydra would take a relative path from pet's source; of two values, the later counts.
        flags += ["--config-path", str(config_path)]
    return Command(
        flags=flags,
        overrides=[_tidy_override(override, parsed.multirun) for override in parsed.overrides],
        multirun=parsed.multirun,
        config_path=config_path,
        config_name=parsed.config_name or "config",
        config_dir=_folder("--config-dir", parsed.config_dir) if parsed.config_dir else None,
    )


def as_typed(command: Command, overrides: Sequence[str], tuned: bool = False) -> list[str]:
    """The arguments that repeat one job of the command, whose tidied `overrides` are given."""
    flags = ["--config-path", str(command.config_path)] if command.config_path != CONF else []
    flags += ["--config-name", command.config_name] if command.config_name != "config" else []
    flags += ["--config-dir", str(command.config_dir)] if command.config_dir else []
    typed = []
    for text in overrides:
        key, _, value = text.partition("=")
        key = "peft" if key == "peft_method" else re.sub(r"^\+\+(?=peft\.)", "", key)
        if key in _TEXT_KEYS and re.fullmatch(r"'[^'\\,]*'", value) and value != "'null'":
            value = value[1:-1]
        if key not in ("force", "tune", "baseline", "margin", "jobs", "jobs_per_gpu"):
            typed.append(f"{key}={value}" if "=" in text else text)
    by_preset = tuned and "tune" not in map(key_of, overrides)
    return flags + typed + ["tune=null"] * by_preset


def config_dir_in(arguments: Sequence[str]) -> str | None:
    """Of arguments that `as_typed` gave."""
    return arguments[arguments.index("--config-dir") + 1] if "--config-dir" in arguments else None


def left_to_preset(params: Mapping[str, Any], overrides: Sequence[str]) -> list[str]:
    """A preset's own sweep as tidied overrides, without the keys that the command sets itself."""
    given = {key_of(text) for text in overrides}
    preset = tidy(["-m", *(f"{key}={value}" for key, value in params.items())]).overrides
    return [text for text in preset if key_of(text) not in given]


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def parse_override(text: str) -> Override | None:
    try:
        return OverridesParser.create().parse_override(text)
    except HydraException:
        return None


def _refuse(message: str) -> NoReturn:
    raise UserError(f"{message[0].upper()}{message[1:]}. `pet --help` lists the flags.")


def _folder(flag: str, value: str) -> Path:
    path = Path(value).expanduser().absolute()
    if not path.is_dir():
        raise UserError(f"{flag} {value}: there is no such folder.")
    return path


def _tidy_override(text: str, multirun: bool) -> str:
    match = re.fullmatch(r"(\+{0,2}|~)([\w./@-]+)(?:=(.*))?", text, flags=re.DOTALL)
    if match is None or (match[3] is None and match[1] != "~"):
        raise UserError(f"Can't read '{text}'. Arguments have the form KEY=VALUE; see `pet --help`.")
    sign, key, value = match.groups()
    if key == "peft":
        key = "peft_method"
    if key == "experiment" and sign == "+":  # The habit from Hydra projects that have no default for it.
        sign = ""
    if value is None:
        return sign + key
    if key.startswith("peft.") and not sign:
        # Which of these keys exist is the method's to say: one may pass on keys that its YAML does not list.
        sign = "++"
    if key == "model" and re.search(r"[/\\]", value):
        key, value = "model.name", ",".join(map(_model_name, value.split(",")))
    if _needs_quotes(key, value, multirun):
        parts = value.split(",") if multirun else [value]
        value = ",".join(
            part if part == "null" else QuotedString(part, Quote.single).with_quotes() for part in parts
        )
    return f"{sign}{key}={value}"


def _model_name(choice: str) -> str:
    """A sweep may mix presets with hub names, so the presets become names too."""
    presets = {path.stem: path for path in (CONF / "model").glob("*.yaml")}
    return OmegaConf.load(presets[choice]).name if choice in presets else choice


def _needs_quotes(key: str, value: str, multirun: bool) -> bool:
    override = parse_override(f"key={value}")
    if override is None:
        return True
    if key not in _TEXT_KEYS or value == "null" or value.startswith(("'", '"')):
        return False
    # In a sweep, functions such as choice(a,b) keep their meaning.
    return not (multirun and override.is_sweep_override() and value.endswith(")"))
