"""Print the code that makes bash or zsh complete pet's commands, choices and keys."""

import os
import shlex
import sys
from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise
from pathlib import Path

from pet.cli.arguments import Parser
from pet.config.command import CONF
from pet.config.stored import read_literals

ASKING = "--complete"  # The shell calls pet with this flag.
_ZSH = """\
(( $+functions[compdef] )) || { autoload -Uz compinit && compinit; }
_pet() {
  local -a found=(${(f)"$(COMP_LINE=$LBUFFER ASK)"})
  if (( $#found )); then compadd -Q -S '' -- $found; else compset -P '*='; _files; fi
}
compdef _pet pet"""
_GROUPS = ["task", "model", "peft_method", "optimizer", "hardware", "experiment"]


def completion(arguments: Sequence[str]) -> None:
    parser = Parser("completion", f'{__doc__} Put eval "$(pet completion bash)" into ~/.bashrc.')
    parser.add_argument("shell", choices=["bash", "zsh"])
    shell, asking = (
        parser.parse_args(arguments).shell,
        shlex.join([sys.executable, "-P", "-m", "pet", ASKING]),
    )
    print(
        _ZSH.replace("ASK", asking)
        if shell == "zsh"
        else f"complete -o default -o nospace -C {shlex.quote(asking)} pet"
    )


def complete(arguments: Sequence[str], commands: Collection[str]) -> None:
    """Print the candidates for the word at the cursor. With none, the shell offers files."""
    line = os.environ.get("COMP_LINE", "")
    *before, word = line[: int(os.environ.get("COMP_POINT", len(line)))].split(" ")
    before = [*filter(None, before[1:])]
    # bash replaces only what follows an equals sign, and passes that part.
    kept = len(word) - len(arguments[1]) if len(arguments) > 1 and word.endswith(arguments[1]) else 0
    for candidate in sorted({*_candidates(before, word, commands)}):
        if candidate.startswith(word):
            print(candidate[kept:])


def _candidates(before: Sequence[str], word: str, commands: Collection[str]) -> Iterator[str]:
    folders = [
        CONF,
        *(Path(path).expanduser() for flag, path in pairwise(before) if flag == "--config-dir"),
    ]
    key, is_value, values = word.partition("=")
    if is_value:
        group, chosen = "peft_method" if key == "peft" else key, values[: values.rfind(",") + 1]
        files = (path for folder in folders if group in _GROUPS for path in (folder / group).glob("*.yaml"))
        yield from (f"{key}={chosen}{path.stem}" for path in files)
        return
    if not before:
        yield from (f"{name} " for name in commands)
    takes_keys = not before or before[0] not in commands or before[0] in ("methods", "fetch", "partition")
    if takes_keys and "--config-dir" not in before[-1:]:
        yield from ("peft=" if group == "peft_method" else f"{group}=" for group in _GROUPS)
        keys = [name for name in read_literals(CONF / "config.yaml") if name != "defaults"]
        yield from (f"{name}=" for name in keys if "." in word or "." not in name)
