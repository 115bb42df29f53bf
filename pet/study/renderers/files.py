"""Putting a report's files into a folder in which the user may have files of the same names."""

import hashlib
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from itertools import chain, count
from pathlib import Path

from pet.system.files import file_fingerprint, write_atomically, write_json
from pet.system.logs import log

# The ledger has the checksums of what pet wrote, so that a report which the user has edited is theirs.
_LEDGER = ".report.json"
# Every release's report matches these patterns. They are for files that the ledger lacks, such as 0.1.0's.
_PATTERNS = {
    "results.csv": r"task,model,method,label,seed,fold,lr,status,reported,[^\n]*,error,folder,command\n.*",
    "report.md": r"# Study .*\n## How differences are judged\n\n[^\n]*\n",
    "report.tex": r"\\documentclass.*\nMethods are compared on the same seeds.*\\end\{document\}\n",
    "report.html": r"\s*<!DOCTYPE html>.*<title>Study .*<h2>How differences are judged</h2>.*",
}


def place_files(folder: Path, files: Mapping[str, bytes]) -> dict[str, Path]:
    """Write the files, remove those of earlier reports that are out of date, and return where each went."""
    ledger, places = _read_ledger(folder), {}
    checksums = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    for name in files:
        wanted = Path(name)
        others = (wanted.with_stem(f"{wanted.stem}-pet{number if number > 1 else ''}") for number in count(1))
        free = (each for each in chain([wanted], others) if _is_ours(folder, each, ledger, checksums[name]))
        places[name] = next(free)
        if places[name] != wanted:
            log.warning(f"{folder / wanted} is yours, so it stays. The report's is {places[name].name}.")

    stale = {path.relative_to(folder) for path in folder.glob("figures/*")} - {*places.values()}
    for path in stale if not (folder / "figures").is_symlink() else []:
        if _is_ours(folder, path, ledger) and re.search(r"\.(pdf|svg)$", path.name):
            (folder / path).unlink(missing_ok=True)
    # Until a file is replaced, its old checksum must count too.
    for name, path in places.items():
        ledger[path.as_posix()] = [*ledger.get(path.as_posix(), [])[-1:], checksums[name]]
    write_json(folder / _LEDGER, ledger)
    for name, path in places.items():
        write_atomically(folder / path, files[name])
    return {name: folder / path for name, path in places.items()}


def _read_ledger(folder: Path) -> dict[str, list[str]]:
    with suppress(OSError, ValueError, TypeError, AttributeError):
        return {name: [*own] for name, own in json.loads((folder / _LEDGER).read_bytes()).items()}
    return {}


def _is_ours(folder: Path, name: Path, ledger: Mapping[str, list[str]], new: str = "") -> bool:
    """Say whether nothing is lost if the file is replaced by one with the checksum `new`."""
    path, key = folder / name, name.as_posix()
    if not path.is_file():
        return not (path.exists() or path.is_symlink())
    if file_fingerprint(path) in [new, *ledger.get(key, [])]:
        return True
    pattern = _PATTERNS.get(key) if key not in ledger else None
    return bool(pattern and re.fullmatch(pattern, path.read_text("utf-8", "replace"), re.DOTALL))
