"""The command line, tidied so that Hydra reads it as the user meant it."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException
from omegaconf import OmegaConf

from pet.config.hydra_internals import argument_parser
from pet.errors import UserError

_PACKAGE = Path(__file__).parent.parent
# A wheel carries conf/ inside the package; a checkout has it alongside.
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"

# These are paths and names, which stay text even when they look like numbers, lists or functions.
_TEXT_KEYS = {
    *("study", "output_dir", "data.dir", "data.cache_dir", "model.name", "wandb.project", "wandb.entity"),
    *("init_from", "baseline", "task.time"),
    *("task.name", "task.train", "task.validation", "task.test", "task.source.hub", "task.source.folder"),
    *("task.text", "task.text_pair", "task.label", "task.choices", "task.group", "task.source.subset"),
    *("task.sheet", "task.separator", "task.delimiter", "task.prompt", "model.revision"),
    *("task.answer", "task.retain"),
}
# No YAML file lists every key under these: a method may pass keys on, and the user names the others.
_OPEN_KEYS = ("peft.", "task.options", "task.spellings", "task.connectives", "model.config", "method_lrs")
# These accept a list of paths or names.
_LIST_KEYS = {
    *("task.text", "task.text_pair", "task.label", "task.choices"),
    *("task.labels", "task.tasks", "task.source.header", "task.added_tokens", "model.added_tokens"),
    *("task.train", "task.validation", "task.test"),
}
# These hold for a whole sweep, and are no part of the command that repeats one of its jobs.
SWEEP_KEYS = {"force", "tune", "max_seeds", "time_limit", "baseline", "margin", "jobs", "jobs_per_gpu"}
# The config.yaml of a run of 0.1.0 lacks these. These values keep its behaviour.
LATER_KEYS = {"max_seeds": None, "time_limit": None, "tracker": None}
_LATER_INNER_KEYS = [
    *("model.pooling", "task.time", "task.split_by", "task.answer", "task.retain", "task.teacher_forcing"),
    "hardware.virtual_stages",
]
_FOLDER_FLAGS = {"--config-dir": "YOUR_CODE", "--config-path": "RUN"}  # The values are placeholders.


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
    parser = argument_parser()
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
        overrides=[_tidy_override(text, parsed.multirun) for text in _spelled_out(parsed.overrides)],
        multirun=parsed.multirun,
        config_path=config_path,
        config_name=parsed.config_name or "config",
        config_dir=_folder("--config-dir", parsed.config_dir) if parsed.config_dir else None,
    )


def as_typed(command: Command, overrides: Sequence[str], policies: Sequence[str] = ()) -> list[str]:
    """Return the arguments that repeat one job of the command, given the job's tidied `overrides`.

    `policies` are the sweep's keys in force, which are switched off if a preset may have set them.
    """
    flags = ["--config-path", str(command.config_path)] if command.config_path != CONF else []
    flags += ["--config-name", command.config_name] if command.config_name != "config" else []
    flags += ["--config-dir", str(command.config_dir)] if command.config_dir else []
    typed = []
    for text in overrides:
        key, _, value = text.partition("=")
        key = "peft" if key == "peft_method" else re.sub(r"^\+\+(?=peft\.)", "", key)
        if key in _TEXT_KEYS and re.fullmatch(r"'[^'\\,]*'", value) and value != "'null'":
            value = value[1:-1]
        elif key in _LIST_KEYS and re.fullmatch(r"\[('[\w./<>-]+',?)+\]", value):
            value = value.replace("'", "")
        if key_of(text) not in SWEEP_KEYS:
            typed.append(f"{key}={value}" if "=" in text else text)
    keys = {*map(key_of, overrides)}
    return flags + typed + [f"{key}=null" for key in policies if "experiment" in keys or key not in keys]


def to_suggest(arguments: Sequence[str]) -> list[str]:
    """Return a run's stored arguments in a form that is safe to paste, because it allows no code to run.

    The user fills in the folders, and grants any trust again.
    """
    kept = []
    for word in arguments:
        is_override = re.match(r"[+~]*\w[\w./@-]*=", word) and "${" not in word
        if word in _FOLDER_FLAGS:
            kept += [word, _FOLDER_FLAGS[word]]
        elif is_override and not re.match(r"hydra|model\.trust_remote_code|.*@", key_of(word)):
            kept.append(word)
    return kept


def left_to_preset(params: Mapping[str, Any], overrides: Sequence[str]) -> list[str]:
    """Return a preset's own sweep as tidied overrides, without the keys that the command sets itself."""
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


def _spelled_out(overrides: Sequence[str]) -> Iterator[str]:
    """Yield the overrides, with `task=[rte,mrpc]` as a multi-task run. Hydra would merge the two files."""
    for text in overrides:
        if not text.startswith("task=["):
            yield text
        elif all(part.startswith("[") for part in _between_commas(text.removeprefix("task="))):
            yield from ("task=multi", text.replace("task=", "task.tasks=", 1))
        else:
            raise UserError(f"{text} mixes a list of tasks with single ones. Give each a command of its own.")


def _tidy_override(text: str, multirun: bool) -> str:
    match = re.fullmatch(r"(\+{0,2}|~)([\w./@-]+)(?:=(.*))?", text, flags=re.DOTALL)
    if match is None or (match[3] is None and match[1] != "~"):
        raise UserError(f"Can't read '{text}'. Arguments have the form KEY=VALUE; see `pet --help`.")
    sign, key, value = match.groups()
    if key == "peft":
        key = "peft_method"
    if key == "experiment" and sign == "+":  # Hydra projects without a default experiment need the plus.
        sign = ""
    if value is None:
        return sign + key
    if (key.startswith(_OPEN_KEYS) or key in (*LATER_KEYS, *_LATER_INNER_KEYS)) and not sign:
        sign = "++"
    if key == "model" and re.search(r"[/\\]", value):
        key, value = "model.name", ",".join(map(_model_name, value.split(",")))
    if _needs_quotes(key, value, multirun):
        is_one = not multirun or value == "," or (key in _TEXT_KEYS and os.path.lexists(value))
        value = ",".join(_as_text(key, part) for part in ([value] if is_one else _between_commas(value)))
    return f"{sign}{key}={value}"


def _as_text(key: str, value: str) -> str:
    if key in _LIST_KEYS and value.startswith("[") and value.endswith("]"):
        items = [item.strip() for item in _between_commas(value[1:-1]) if item.strip()]
        return f"[{','.join(item if item.startswith('{') else _quoted(item) for item in items)}]"
    return value if value == "null" else _quoted(value)


def _quoted(text: str) -> str:
    if len(text) > 1 and text[0] == text[-1] in "'\"" and parse_override(f"key={text}"):
        return text
    return QuotedString(text, Quote.single).with_quotes()


def _between_commas(value: str) -> list[str]:
    """Split the value at its commas, except those in brackets or in a part that is quoted as a whole."""
    parts: list[str] = []
    for piece in value.split(","):
        last = parts[-1].strip() if parts else ""
        in_quotes = last.startswith(("'", '"')) and not last[1:].endswith(last[0])
        unquoted = re.sub(r"'[^']*'(?=[,\]}]|$)|\"[^\"]*\"(?=[,\]}]|$)", "", last)
        if in_quotes or sum(map(unquoted.count, "([{")) > sum(map(unquoted.count, ")]}")):
            parts[-1] += f",{piece}"
        else:
            parts.append(piece)
    return parts


def _model_name(choice: str) -> str:
    """Return a preset's hub name, or any other choice unchanged, since a sweep may mix the two."""
    presets = {path.stem: path for path in (CONF / "model").glob("*.yaml")}
    return OmegaConf.load(presets[choice]).name if choice in presets else choice


def _needs_quotes(key: str, value: str, multirun: bool) -> bool:
    override = parse_override(f"key={value}")
    if override is None:
        return True
    if key in _LIST_KEYS and value.startswith("["):
        return True
    if key not in _TEXT_KEYS or value == "null" or value.startswith(("'", '"')):
        return False
    # In a sweep, functions such as choice(a,b) keep their meaning.
    return not (multirun and override.is_sweep_override() and value.endswith(")"))
