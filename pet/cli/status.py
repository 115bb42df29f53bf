"""List the runs under a folder: finished, running, queued, interrupted or failed, with their logs."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from rich.text import Text

from pet.cli.arguments import Parser
from pet.errors import UserError
from pet.runs.status import statuses
from pet.terminal.console import out

_STYLES = {"finished": "green", "interrupted": "yellow", "failed": "red", "damaged": "red"}


def status(arguments: Sequence[str]) -> None:
    parser = Parser("status", __doc__)
    parser.add_argument("folder", metavar="DIR", help="a run, a study such as multirun/default, or more")
    root = Path(parser.parse_args(arguments).folder).expanduser()
    if not root.is_dir():
        raise UserError(f"There is no folder {root}. Name a study, such as multirun/default.")
    if not (runs := statuses(root)):
        raise UserError(f"There is no run under {root}. Name a study, such as multirun/default.")
    names = [root.resolve().name if run.folder == root else str(run.folder.relative_to(root)) for run in runs]
    widths = max(len(run.state) for run in runs), max(map(len, names))
    for run, name in zip(runs, names, strict=True):
        state = (run.state.ljust(widths[0]), _STYLES.get(run.state, "bold"))
        out.print(Text.assemble(state, f"  {name.ljust(widths[1])}  {run.detail}".rstrip()))
        for log in run.logs:
            out.print(f"{'':{widths[0]}}  {log}", style="dim")
    counts = Counter(run.state for run in runs)
    out.print(f"\n{', '.join(f'{count} {state}' for state, count in counts.items())}.")
    if counts["interrupted"] or counts["failed"]:
        out.print("The command that began them goes on with them, and `pet resume RUN` with one.")
