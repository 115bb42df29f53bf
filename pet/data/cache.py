"""The cache, which runs share and which is safe to delete.

An entry is what one call of a function returned. Its key is derived from the function, its arguments, pet's
source and the libraries' versions, so a cached function must depend on nothing else.
"""

import json
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import fields, is_dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock

from pet.config.sources import source_fingerprints
from pet.config.typed import Options, as_plain
from pet.data.tokens import TokenChunk, Tokens, read_tokens, write_tokens
from pet.errors import first_line
from pet.system.files import cache_folder, file_fingerprint, fingerprint, write_atomically, write_json
from pet.system.logs import log

T = TypeVar("T")

_LIBRARIES = ("torch", "transformers", "tokenizers", "peft", "scikit-learn")


def key_of_call(function: Callable[..., Any], *arguments: Any) -> str:
    """Return a hash of the call. An argument with a `cache_key` attribute stands for that value."""
    return fingerprint([_code_fingerprint(), function.__module__, function.__name__, _plain(arguments)])[:32]


def cached(cache_dir: str | None, function: Callable[..., T], *arguments: Any, anew: bool = False) -> T:
    """Call a function that returns JSON values, unless the cache has its answer and `anew` is false."""
    key = key_of_call(function, *arguments)
    if anew or (value := read_cached(cache_dir, key)) is None:
        write_cached(cache_dir, key, value := function(*arguments))
    return value


def read_cached(cache_dir: str | None, key: str) -> Any:
    """Return the value that was written under a `key_of_call`, or None."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        stored = json.loads((_root(cache_dir) / "values" / f"{key}.json").read_bytes())
        if stored["checksum"] == fingerprint([stored["value"]]):
            return stored["value"]
    return None


def write_cached(cache_dir: str | None, key: str, value: Any) -> None:
    with suppress(OSError):  # `cached_tokens` reports a cache that can't be written.
        write_json(
            _root(cache_dir) / "values" / f"{key}.json", {"value": value, "checksum": fingerprint([value])}
        )


def cached_tokens(
    cache_dir: str | None, function: Callable[..., Iterable[TokenChunk]], *arguments: Any
) -> Tokens:
    """Return the chunks that the function yields, memory-mapped from an Arrow file."""
    path = _root(cache_dir) / "tokens" / f"{key_of_call(function, *arguments)}.arrow"
    try:
        if not _is_whole(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(path.with_suffix(".lock")):
                if not _is_whole(path):
                    _write(path, function(*arguments))
        return read_tokens(path)
    except OSError as error:
        log.warning(
            f"Can't write the token cache ({first_line(error)}). Set data.cache_dir to another folder."
        )
        return Tokens([*function(*arguments)])


def _plain(value: Any) -> Any:
    if hasattr(value, "cache_key"):
        return _plain(value.cache_key)
    if is_dataclass(value):
        own = (
            as_plain(value) if isinstance(value, Options) else [getattr(value, f.name) for f in fields(value)]
        )
        return [type(value).__qualname__, source_fingerprints(value), _plain(own)]
    if isinstance(value, Mapping | list | tuple):
        return [*map(_plain, value.items() if isinstance(value, Mapping) else value)]
    return str(value) if isinstance(value, Path) else value


@cache
def _code_fingerprint() -> str:
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    return fingerprint([*map(version, _LIBRARIES), *map(file_fingerprint, sources)])


def _root(cache_dir: str | None) -> Path:
    return Path(cache_dir).expanduser() if cache_dir else cache_folder()


def _is_whole(path: Path) -> bool:
    try:
        return path.with_suffix(".sha256").read_text() == file_fingerprint(path)
    except (OSError, ValueError):
        return False


def _write(path: Path, chunks: Iterable[TokenChunk]) -> None:
    if path.with_suffix(".sha256").exists():
        log.warning(f"Rebuilding a damaged entry of the token cache, {path}.")
    path.unlink(missing_ok=True)  # Another process may still have the old file mapped.
    write_tokens(path, chunks)
    write_atomically(path.with_suffix(".sha256"), file_fingerprint(path))
