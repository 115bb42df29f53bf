"""List the runs under a folder, each with its state, date, size and the settings that set it apart."""

import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rich.text import Text

from pet.cli.arguments import Parser, folder_of_runs
from pet.errors import UserError, did_you_mean
from pet.formatting.wording import megabytes
from pet.runs.keys import differing_keys
from pet.runs.status import STATES, Status, statuses
from pet.system.files import size_of
from pet.terminal.console import out

_STYLES = {"finished": "green", "interrupted": "yellow", "failed": "red", "damaged": "red"}
_IN_THE_NAME = {"task", "model", "model.name", "peft", "seed", "data.fold", "study"}


def status(arguments: Sequence[str]) -> None:
    parser = Parser("status", __doc__)
    about = (
        "a run or a folder of them, multirun by default; and filters, such as peft=lora,sam or state=failed"
    )
    parser.add_argument("words", metavar="DIR KEY=VALUE", nargs="*", help=about)
    parser.add_argument("--json", action="store_true", help="print a list of objects, for a program")
    parsed = parser.parse_intermixed_args(arguments)
    filters = [word for word in parsed.words if "=" in word and not Path(word).is_dir()]
    if len(folders := [word for word in parsed.words if word not in filters]) > 1:
        parser.error(f"name one folder, and not {len(folders)}")
    root = folder_of_runs(*folders)
    if not (found := statuses(root)):
        raise UserError(f"There is no run under {root}. Name a study, such as multirun/default.")
    runs = found
    for word in filters:
        _check_filter(word, found)
        runs = [run for run in runs if _matches(run, word)]
    keys = differing_keys([run.keys for run in runs])
    if parsed.json:
        print(json.dumps([_as_object(run, keys) for run in runs], indent=2))
    elif runs:
        _show(runs, root, [key for key in keys if key not in _IN_THE_NAME])
    else:
        out.print(f"No run under {root} has {' and '.join(filters)}.")


def _check_filter(word: str, runs: Sequence[Status]) -> None:
    key, _, values = word.partition("=")
    if key == "state":
        for value in {*values.split(",")} - {*STATES}:
            raise UserError(f"No run can have state={value}. The states are {', '.join(STATES)}.")
    elif not any(run.keys.has(key) for run in runs):
        hint = did_you_mean(key, {"state", *(name for run in runs for name in run.keys.typed)})
        raise UserError(f"No run has the key {key}.{hint} `pet --help` lists the keys.")


def _matches(run: Status, word: str) -> bool:
    key, _, values = word.partition("=")
    own = [run.state] if key == "state" else [run.keys.value(key), *filter(None, [run.keys.typed.get(key)])]
    asked = [values] if values.startswith("[") else values.split(",")
    return not {*map(_comparable, asked)}.isdisjoint(map(_comparable, own))


def _comparable(value: Any) -> str:
    """Spell a value so that 1e-3 is 0.001, and `null` is None."""
    try:
        return repr(float(value))
    except (ValueError, TypeError):
        text = value if isinstance(value, str) else json.dumps(value)
        return text.replace('"', "").replace(" ", "")


def _as_object(run: Status, keys: Sequence[str]) -> dict[str, Any]:
    result = run.keys.result
    return {
        "folder": str(run.folder),
        "state": run.state,
        "date": run.date.isoformat(timespec="seconds"),
        "bytes": size_of(run.folder),
        **{key: getattr(result, key, None) for key in ("task", "model", "method", "seed", "metric")},
        "validation": result.metrics["validation"][result.metric]
        if result and run.state == "finished"
        else None,
        "settings": {key: run.keys.value(key) for key in keys},
        "detail": run.detail,
        "logs": [*map(str, run.logs)],
    }


def _show(runs: Sequence[Status], root: Path, keys: Sequence[str]) -> None:
    rows = [
        [
            run.state,
            f"{run.date:%Y-%m-%d %H:%M}",
            megabytes(size_of(run.folder) / 2**20).rjust(8),
            root.resolve().name if run.folder == root else str(run.folder.relative_to(root)),
            " ".join(f"{key}={run.keys.typed[key]}" for key in keys if key in run.keys.typed),
        ]
        for run in runs
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for run, row in zip(runs, rows, strict=True):
        state, *cells = (cell.ljust(width) for cell, width in zip(row, widths, strict=True) if width)
        rest = "  ".join(["", *cells, run.detail]).rstrip()
        out.print(Text.assemble((state, _STYLES.get(run.state, "bold")), rest))
        for log in run.logs if run.state not in ("finished", "stopped") else []:
            out.print(f"{'':{widths[0]}}  {log}", style="dim")
    counts = Counter(run.state for run in runs)
    out.print(f"\n{', '.join(f'{count} {state}' for state, count in counts.items())}.")
    if counts["interrupted"] or counts["failed"]:
        out.print("The command that began them goes on with them, and `pet resume RUN` with one.")
