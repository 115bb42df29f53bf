"""The files under a folder of runs that no result rests on: failed runs, and the weights of losing trials."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pet.errors import UserError
from pet.runs.folder import LOCK, LOG
from pet.runs.locks import claimed
from pet.runs.ownership import ARTIFACT_FILES, checkpoint_files, outputs_of, progress_of, remove
from pet.runs.result import Result, read_result
from pet.runs.status import statuses
from pet.study.comparison import compare


class Leftover(NamedTuple):
    run: Path
    result: Result
    what: str
    paths: list[Path]  # These are pet's own. A user's files in the run's folder stay.

    def delete(self) -> None:
        with claimed(self.run):
            if read_result(self.run) == self.result:  # Another process may have finished it meanwhile.
                remove(self.run, self.paths)
        with suppress(OSError):
            self.run.rmdir()


def leftovers(root: Path) -> Iterator[Leftover]:
    """Yield them, except for runs that lie elsewhere and are only linked into the folder."""
    runs = [run for run in statuses(root) if run.folder.resolve().is_relative_to(root.resolve())]
    losers = {run for study in {run.folder.parent for run in runs} for run in _at_losing_rates(study)}
    for run in runs:
        folder, result = run.folder, run.keys.result
        if result is None:
            continue
        if run.state == "failed":
            what = "a run that diverged" if result.diverged else "a failed run"
            paths = [*progress_of(folder), folder / LOG, *reversed(outputs_of(folder)), folder / LOCK]
        elif run.state == "stopped" or (run.state == "finished" and folder in losers):
            what = "the weights of a tuning trial"
            paths = [*checkpoint_files(folder), *(folder / "artifact" / name for name in ARTIFACT_FILES)]
        else:
            continue
        if paths := [path for path in paths if path.exists()]:
            yield Leftover(folder, result, what, paths)


def _at_losing_rates(study: Path) -> Iterator[Path]:
    """Yield the whole runs that `tune` made at a learning rate which its study does not report."""
    with suppress(UserError):
        for table in compare(study).contests:
            for entry in table.entries:
                reported = {*entry.runs.values()}
                yield from (run.folder for run in entry.records if run.result.tune and run not in reported)
