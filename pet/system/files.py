"""Content fingerprints, the cache's place, and writes that a reader never sees half done."""

import hashlib
import json
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any
from uuid import uuid4


def fingerprint(values: Iterable[Any]) -> str:
    """Return the SHA-256 of JSON values. Run identities rest on it, so it must never change."""
    digest = hashlib.sha256()
    for value in values:
        digest.update(json.dumps(value, sort_keys=True).encode() + b"\n")
    return digest.hexdigest()


def file_fingerprint(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def size_of(path: Path) -> int:
    """Count the bytes of a file, or of all files under a folder, without following links."""
    total = 0
    for each in [path] if path.is_symlink() or not path.is_dir() else path.rglob("*"):
        with suppress(OSError):  # A job that is running may have removed it meanwhile.
            total += 0 if each.is_dir() else each.lstat().st_size
    return total


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "pet").expanduser()


def write_atomically(path: Path, contents: str | bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{uuid4().hex}")
    try:
        draft.write_bytes(contents.encode() if isinstance(contents, str) else contents)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_json(path: Path, value: Any) -> None:
    write_atomically(path, json.dumps(value, indent=2, allow_nan=False) + "\n")


def json_line(value: Any) -> str:
    return json.dumps(value, allow_nan=False) + "\n"
