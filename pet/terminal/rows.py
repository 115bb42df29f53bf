"""How many rows each class has in each split."""

from collections.abc import Mapping

from rich.console import Console

from pet.runs.result import Result
from pet.terminal.console import columns

_MOST_CLASSES = 20


def show_classes(console: Console, planned: Result) -> None:
    """Print a table for each task that has classes. Of many classes, show the commonest and the rarest."""
    by_task: dict[str, dict[str, Mapping[str, int]]] = {}
    for split, counts in planned.classes.items():
        role, _, task = split.partition(".")
        by_task.setdefault(task, {})[role] = counts
    for task, splits in by_task.items():
        names = list(splits["train"])
        if len(names) > _MOST_CLASSES:
            names.sort(key=lambda name: -splits["train"][name])
        rows = [[_printable(name), *(f"{counts[name]:,}" for counts in splits.values())] for name in names]
        if (hidden := len(rows) - _MOST_CLASSES) > 0:
            rows[_MOST_CLASSES - 5 : -5] = [[f"{hidden:,} more", *[""] * len(splits)]]
        columns(console, [[f"{task} class".strip(), *splits], *rows], "l" + "r" * len(splits))
        console.print()


def _printable(name: str) -> str:
    shown = "".join(letter if letter.isprintable() else "?" for letter in name)
    return shown if len(shown) <= 60 else f"{shown[:59]}…"
