"""From Python's values to the arguments of a command, which can then be repeated in a shell."""

import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from hydra.core.override_parser.types import Quote, QuotedString

from pet.config.command import key_of, tidy
from pet.config.compose import output_dir_of
from pet.errors import UserError
from pet.python.own_code import OwnCode
from pet.python.tables import saved_table

Overrides = str | Mapping[str, Any]

_IN_MAIN = re.compile(r"__main__\.(\w+)")


def arguments_of(overrides: Sequence[Overrides], splits: Mapping[str, Any], sweeps: bool) -> list[str]:
    """Save any tables and code under `output_dir`, and return the arguments that name those files."""
    words: list[str | tuple[str, Any]] = []
    for given in overrides:
        if not isinstance(given, str | Mapping):
            hint = "Give a table as train=, validation= or test=."
            raise UserError(f"An override is 'KEY=VALUE' or a dict, not a {type(given).__name__}. {hint}")
        words += [_of_notebook(given)] if isinstance(given, str) else _flat(given)
    plain = [word if isinstance(word, str) else _word(*word, sweeps) for word in words if not _has_code(word)]
    splits = {role: rows for role, rows in splits.items() if rows is not None}
    if not splits and len(plain) == len(words):
        return plain

    command = tidy(["-m", *plain] if sweeps else plain)
    root, keys = output_dir_of(command), {*map(key_of, command.overrides)}
    code = OwnCode(command.config_dir or root / "code")
    arguments = [word if isinstance(word, str) else _word(*_named(*word, code), sweeps) for word in words]
    if "train" in splits and "task" not in keys:
        arguments.insert(0, "task=custom")
    for role, rows in splits.items():
        if f"task.{role}" in keys:
            raise UserError(f"{role}= and task.{role} both give the {role} rows. Drop one.")
        path = rows if isinstance(rows, str | os.PathLike) else saved_table(rows, role, root / "data")
        arguments.append(f"task.{role}={_spelled(path)}")
    is_needed = len(plain) < len(words) and not command.config_dir
    return [*arguments, *(["--config-dir", str(code.folder)] if is_needed else [])]


def _of_notebook(word: str) -> str | tuple[str, Any]:
    """Read `KEY=__main__.NAME` as that object, where no file holds it."""
    key, _, value = word.partition("=")
    main, match = sys.modules["__main__"], _IN_MAIN.fullmatch(value)
    if not match or hasattr(main, "__file__") or not hasattr(main, match[1]):
        return word
    return key, getattr(main, match[1])


def _flat(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, Mapping) and value:
            yield from _flat(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value.tolist() if isinstance(value, np.ndarray) else value


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple | range)


def _has_code(value: Any) -> bool:
    return any(map(_has_code, value)) if _is_list(value) else callable(value)


def _named(key: str, value: Any, code: OwnCode) -> tuple[str, Any]:
    if _is_list(value):
        return key, [_named(key, item, code)[1] for item in value]
    if not callable(value):
        return key, value
    return key, code.method_choice(value) if key in ("peft", "peft_method") else code.import_path(value)


def _word(key: str, value: Any, sweeps: bool) -> str:
    """Spell an override. A text is read as on the command line, and a sweep goes over a list."""
    if isinstance(value, str):
        return f"{key}={value}"
    if sweeps and _is_list(value):
        if not value:
            raise UserError(f"{key} has no value to sweep over. For an empty list, write [[]].")
        return f"{key}={','.join(map(_spelled, value))}"
    return f"{key}={_spelled(value)}"


def _spelled(value: Any) -> str:
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, bool):
        return {None: "null", True: "true", False: "false"}[value]
    if _is_list(value):
        return f"[{','.join(map(_spelled, value))}]"
    if isinstance(value, Mapping):
        return f"{{{','.join(f'{key}:{_spelled(item)}' for key, item in value.items())}}}"
    if isinstance(value, int | float):
        return repr(value)
    if not isinstance(value, str | os.PathLike):
        raise UserError(f"An override can't have a {type(value).__name__} as its value: {value!r:.60}.")
    text = os.fspath(value)
    is_plain = re.fullmatch(r"[\w./%-]+", text) and not re.fullmatch(r"[\d.e_-]+|null|true|false", text, re.I)
    return text if is_plain else QuotedString(text, Quote.single).with_quotes()
