"""List failed runs, the weights of losing tuning trials and pet's caches, and with --yes delete them."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from pet.cli.arguments import DEFAULT_FOLDER, Parser, folder_of_runs
from pet.errors import PetError, first_line
from pet.formatting.wording import megabytes
from pet.study.leftovers import leftovers
from pet.system.files import cache_folder, size_of
from pet.terminal.console import columns, out

_CACHES = {"tokens": "cached tokens", "values": "cached probes and baselines", "kernels": "compiled kernels"}


def clean(arguments: Sequence[str]) -> None:
    parser = Parser("clean", __doc__)
    parser.add_argument("folder", metavar="DIR", nargs="?", help="a folder of runs; multirun by default")
    parser.add_argument("--yes", action="store_true", help="delete what is listed")
    parser.add_argument("--only", choices=["runs", "caches"], help="leave the other kind alone")
    parsed = parser.parse_intermixed_args(arguments)
    has_runs = parsed.only != "caches" and (parsed.folder or Path(DEFAULT_FOLDER).is_dir())
    runs = [*leftovers(folder_of_runs(parsed.folder))] if has_runs else []
    caches = {cache_folder() / name: what for name, what in _CACHES.items() if parsed.only != "runs"}
    caches = {path: what for path, what in caches.items() if path.is_dir() and not path.is_symlink()}
    found = [(each.what, sum(map(size_of, each.paths)), each.run) for each in runs]
    found += [(what, size_of(path), path) for path, what in caches.items()]
    if not found:
        out.print("There is nothing to clean.")
        return
    rows = ([what, megabytes(size / 2**20), str(path)] for what, size, path in found)
    columns(out, [["what", "size", "where"], *rows], "lrl")
    if any(each.result.diverged for each in runs):
        out.print(
            "\nWithout a run that diverged, a report no longer warns of it, and its sweep tries it again."
        )
    total = megabytes(sum(size for _, size, _ in found) / 2**20)
    if not parsed.yes:
        out.print(f"\nNothing was deleted. Add --yes to free {total}.")
        return
    try:
        for each in runs:
            each.delete()
        for path in caches:
            shutil.rmtree(path)
    except OSError as error:
        raise PetError(f"Not all could be deleted: {first_line(error)}.") from error
    out.print(f"\nDeleted {total}.")
