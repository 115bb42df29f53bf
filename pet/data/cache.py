"""The cache of tokens and baselines: found by content, shared between runs, and safe to delete."""

import json
import shutil
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray

from pet.data.tokens import Tokens
from pet.errors import first_line
from pet.system.files import cache_folder, file_fingerprint, fingerprint, write_json
from pet.system.logs import log

T = TypeVar("T")

FORMAT = 5
# Each is a file of bare values, to which one part after another is appended.
_ARRAYS = {"ids": "<i4", "types": "i1", "marks": "i1", "lengths": "<i8", "truncated": "?"}


def cached_tokens(
    cache_dir: str | None, key: Mapping[str, Any], parts: Callable[[], Iterable[Tokens]]
) -> Tokens:
    """The parts, end to end. `key` must cover everything that they depend on, the libraries aside."""
    entry = _entry(cache_dir, "tokens", [version("transformers"), version("tokenizers"), key])
    try:
        if not _is_whole(entry):
            entry.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(entry.with_suffix(".lock")):
                if not _is_whole(entry):
                    _write(entry, parts())
    except OSError as error:
        log.warning(
            f"Can't write the token cache ({first_line(error)}). Set data.cache_dir to another folder."
        )
        made = list(parts())
        return _tokens({name: np.concatenate([getattr(part, name) for part in made]) for name in _ARRAYS})
    return _tokens({name: np.memmap(entry / f"{name}.bin", kind, "r") for name, kind in _ARRAYS.items()})


def cached_value(
    cache_dir: str | None, key: Any, make: Callable[..., T], *arguments: Any, anew: bool = False
) -> T:
    """For plain values. A cache that can't be written has been reported with the tokens."""
    path = _entry(cache_dir, "values", key).with_suffix(".json")
    with suppress(OSError, ValueError, KeyError, TypeError):
        stored = json.loads(path.read_bytes())
        if not anew and stored["checksum"] == fingerprint([stored["value"]]):
            return stored["value"]
    value = make(*arguments)
    with suppress(OSError):
        write_json(path, {"value": value, "checksum": fingerprint([value])})
    return value


def _entry(cache_dir: str | None, section: str, key: Any) -> Path:
    root = Path(cache_dir).expanduser() if cache_dir else cache_folder()
    return root / section / fingerprint([FORMAT, key])[:32]


def _tokens(arrays: dict[str, NDArray[Any]]) -> Tokens:
    return Tokens(offsets=np.append(0, arrays.pop("lengths").cumsum()), **arrays)


def _checksums(entry: Path) -> dict[str, str]:
    return {name: file_fingerprint(entry / f"{name}.bin") for name in _ARRAYS}


def _is_whole(entry: Path) -> bool:
    try:
        return json.loads((entry / "checksums.json").read_bytes()) == _checksums(entry)
    except (OSError, ValueError):
        return False


def _write(entry: Path, parts: Iterable[Tokens]) -> None:
    if (entry / "checksums.json").exists():
        log.warning(f"Rebuilding a damaged entry of the token cache, {entry}.")
    shutil.rmtree(entry, ignore_errors=True)
    entry.mkdir()
    with ExitStack() as stack:
        files = {name: stack.enter_context((entry / f"{name}.bin").open("wb")) for name in _ARRAYS}
        for part in parts:
            for name, kind in _ARRAYS.items():
                files[name].write(np.asarray(getattr(part, name), kind).tobytes())
    write_json(entry / "checksums.json", _checksums(entry))
