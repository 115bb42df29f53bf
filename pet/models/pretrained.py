"""Finding a pretrained model's files, on disk or on the hub, without loading them."""

import json
import os
import re
import sys
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from pet.data.cache import cached
from pet.errors import UserError, first_line
from pet.system.files import file_fingerprint, fingerprint
from pet.system.hub import HubUnavailable, refuse_if_busy, repository_files
from pet.system.logs import log, quiet

# In transformers' order of preference. An index lists the files of a model that is stored in shards.
_INDEX = ".index.json"
_WEIGHTS = [
    f"{name}{ending}" for name in ("model.safetensors", "pytorch_model.bin") for ending in ("", _INDEX)
]
_VOCABULARY = ["vocab.*", "merges.txt", "*.model", "*.spm", "bpe.codes"]
_TOKENIZER = ["tokenizer*.json", "special_tokens_map.json", "added_tokens.json", *_VOCABULARY]
_CHAT_TEMPLATE, _CODE = "chat_template.jinja", "*.py"
GENERATION = "generation_config.json"
_LARGE_FILE_BYTES = 2**26
_BUILT_IN = {"lstm": Path(__file__).with_name("lstm")}  # These have a config, and no weights.


@dataclass(frozen=True)
class PretrainedSource:
    name: str  # This is a name on the hub, or an absolute path.
    folder: Path
    revision: str | None  # This is the hub's commit.
    fingerprint: str  # This covers the config and the weights.
    tokenizer_fingerprint: str
    settings: Mapping[str, Any]  # This is its config.json.
    has_weights: bool
    # By file, the special tokens in which the side files differ from those that the fingerprints cover.
    overrides: Mapping[str, Any]
    runs_code: bool = False  # If so, the user lets its own Python files run.

    @property
    def is_built_in(self) -> bool:
        return self.name in _BUILT_IN

    def require_tokenizer(self) -> None:
        if lack := _lacks(self.folder, needs_weights=False):
            raise _incomplete(self.folder, lack)

    @property
    def has_chat_template(self) -> bool:
        file = self.folder / "tokenizer_config.json"
        return (self.folder / _CHAT_TEMPLATE).is_file() or (
            file.is_file() and bool(_settings(file).get("chat_template"))
        )

    @property
    def weight_files(self) -> list[Path]:
        return [self.folder / name for name in _weights(self.folder)]

    def width(self, changes: Mapping[str, Any]) -> int | None:
        """Return the hidden size, where the config gives it under a usual name."""
        keys = ("hidden_size", "dim", "d_model", "n_embd")
        widths = (config.get(key) for config in (changes, self.settings) for key in keys)
        return next((width for width in widths if isinstance(width, int)), None)


def find_pretrained(
    name: str, revision: str | None = None, weights: bool = True, runs_code: bool = False
) -> PretrainedSource:
    """Find the model. Without `revision`, a hub name means the copy in the cache, or else the latest.

    Without `weights` they are neither fetched nor fingerprinted, and the checkpoint serves only for its
    architecture and its tokenizer.
    """
    folder = Path(name).expanduser()
    if name in _BUILT_IN:
        if weights or revision:
            raise UserError(f"pet's {name} has no weights and no revisions. Use model={name} as it is.")
        folder = _BUILT_IN[name]
    elif folder.is_dir():
        if revision:
            raise UserError(f"model.revision={revision} is for the hub, and {name} is a folder. Drop it.")
        name = os.path.abspath(folder)  # noqa: PTH100  # Without following links, which would rename the run.
    else:
        if not re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", name):
            raise UserError(f"There is no model folder {name}. Set model.name to a folder or a hub name.")
        folder = _cached(name, revision, weights) or _download(name, revision, weights)
        revision = folder.name
    return replace(_checkpoint(name, folder, revision, weights), runs_code=runs_code)


def cached_pretrained(name: str, weights: bool = True) -> PretrainedSource | None:
    """Return the copy of a hub model that is on this machine, if there is one."""
    folder = _cached(name, None, weights)
    return _checkpoint(name, folder, folder.name, weights) if folder else None


def is_downloaded(name: str, revision: str | None) -> bool:
    """Say whether the weights need no download."""
    return Path(name).expanduser().is_dir() or _cached(name, revision, weights=True) is not None


def _checkpoint(name: str, folder: Path, revision: str | None, weights: bool) -> PretrainedSource:
    files = _names(folder)
    # Without weights, a run may also bring a tokenizer of its own.
    if (lack := _lacks(folder, weights)) and (weights or lack == "config.json"):
        raise _incomplete(folder, lack)
    tokenizer = ["tokenizer.json"] if "tokenizer.json" in files else _matching(files, _VOCABULARY)
    settings = _settings(folder / "config.json")
    code = _matching(files, [_CODE]) if "auto_map" in settings else []
    return PretrainedSource(
        name=name,
        folder=folder,
        revision=revision,
        fingerprint=_fingerprint(folder, ["config.json", *(_weights(folder) if weights else []), *code]),
        tokenizer_fingerprint=_fingerprint(
            folder, tokenizer + _matching(files, ["tokenizer_config.json", _CHAT_TEMPLATE])
        ),
        settings=settings,
        has_weights=weights,
        overrides=_overrides(folder),
    )


def _overrides(folder: Path) -> dict[str, Any]:
    """Return what the side files change. Mostly they only repeat the others, and are then in no identity."""

    def read(file: str) -> dict[str, Any]:
        values = _settings(folder / file) if (folder / file).is_file() else {}
        return {key: v.get("content", v) if isinstance(v, dict) else v for key, v in values.items()}

    tokenizer = read("tokenizer_config.json")
    added = {token["content"]: int(id) for id, token in (tokenizer.get("added_tokens_decoder") or {}).items()}
    ids = {key: value for key, value in read(GENERATION).items() if key.endswith("_token_id")}
    sides = {
        "special_tokens_map.json": (read("special_tokens_map.json"), tokenizer),
        "added_tokens.json": (read("added_tokens.json"), added),
        GENERATION: (ids, read("config.json")),
    }
    changes = {
        file: {key: value for key, value in own.items() if value != covered.get(key)}
        for file, (own, covered) in sides.items()
    }
    return {file: changed for file, changed in changes.items() if changed}


def _incomplete(folder: Path, lack: str) -> UserError:
    return UserError(f"{folder} has no {lack}. Save both the model and its tokenizer with save_pretrained.")


def _cached(name: str, revision: str | None, weights: bool) -> Path | None:
    """Return a whole copy from the hub's cache, so that a warm start never waits for the network."""
    from huggingface_hub import try_to_load_from_cache
    from huggingface_hub.errors import HFValidationError

    try:
        config = try_to_load_from_cache(name, "config.json", revision=revision)
    except HFValidationError:
        return None
    if not isinstance(config, str):
        return None
    folder = Path(config).parent
    return None if _lacks(folder, weights) else folder


def _download(name: str, revision: str | None, weights: bool) -> Path:
    """Download file by file, since some mirrors lack the listing that `snapshot_download` needs."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import GatedRepoError

    hint = "Check the name, or set model.name to a folder that holds the model."
    try:
        files = [file for file in repository_files(name, "model", revision) if "/" not in file]
    except HubUnavailable as reason:
        raise UserError(
            f"The model {name} is not a folder, and the Hugging Face hub {reason}. {hint}"
        ) from reason
    if "config.json" not in files or not (entry := _entry(files)):
        raise UserError(f"{name} on the hub is not a transformers model with PyTorch weights. {hint}")
    log.info(f"Downloading {name}{'' if weights else ', without its weights'}.")
    # Any code is only fetched, for the user to read.
    wanted = _matching(files, [*_TOKENIZER, GENERATION, _CHAT_TEMPLATE, _CODE])
    if weights:  # They come last, so that a copy which has them is whole.
        wanted.append(entry)
    try:
        with _download_progress():
            folder = Path(hf_hub_download(name, "config.json", revision=revision)).parent
            for file in wanted:
                hf_hub_download(name, file, revision=folder.name)  # All are from one commit.
            for file in _weights(folder) if weights and entry.endswith(_INDEX) else []:
                hf_hub_download(name, file, revision=folder.name)
            return folder
    except UserError:
        raise
    except GatedRepoError as error:  # The hub lists such a model's files for anyone.
        raise UserError(
            f"{name} is gated. Accept its terms at https://huggingface.co/{name}, and run `hf auth login`."
        ) from error
    except Exception as error:  # The HTTP client's errors share no base class with the disk's.
        refuse_if_busy(error)
        raise UserError(f"Downloading {name} failed ({first_line(error)}). Run the command again.") from error


@contextmanager
def _download_progress() -> Iterator[None]:
    """Show the hub's progress bars on a terminal, and nothing else from it."""
    from huggingface_hub.utils.tqdm import (
        are_progress_bars_disabled,
        disable_progress_bars,
        enable_progress_bars,
    )

    hide = not sys.stderr.isatty() and not are_progress_bars_disabled()
    if hide:
        disable_progress_bars()
    try:
        with quiet("huggingface_hub"):
            yield
    finally:
        if hide:
            enable_progress_bars()


def _names(folder: Path) -> list[str]:
    return [path.name for path in folder.iterdir() if path.is_file()]


def _matching(files: Collection[str], patterns: list[str]) -> list[str]:
    return sorted(file for file in files if any(fnmatch(file, pattern) for pattern in patterns))


def _entry(files: Collection[str]) -> str | None:
    """Return the file that has the weights, or their index."""
    return next((name for name in _WEIGHTS if name in files), None)


def _weights(folder: Path) -> list[str]:
    """Return the files that transformers will read, whether or not they are there."""
    if (entry := _entry(_names(folder))) is None or not entry.endswith(_INDEX):
        return [entry] if entry else []
    places = _settings(folder / entry).get("weight_map")
    shards = [*places.values()] if isinstance(places, dict) else []
    if not shards or not all(isinstance(shard, str) and Path(shard).name == shard for shard in shards):
        raise UserError(
            f"{folder / entry} has no weight_map that names files beside it. Save the model again."
        )
    return sorted({*shards})


def _lacks(folder: Path, needs_weights: bool) -> str | None:
    """Name the first part that is missing. Without this, transformers makes up an empty tokenizer."""
    if "config.json" not in (files := _names(folder)):
        return "config.json"
    if needs_weights:
        if not (weights := _weights(folder)):
            return "weights (model.safetensors)"
        if missing := [file for file in weights if file not in files]:
            return f"full set of weights ({len(weights) - len(missing)} of {len(weights)} files)"
    if not _matching(files, ["tokenizer.json", *_VOCABULARY]) and not _reads_bytes(folder):
        return "tokenizer (tokenizer.json)"
    return None


def _reads_bytes(folder: Path) -> bool:
    """Say whether its tokenizer has no vocabulary to store, as ByT5's has not."""
    file = folder / "tokenizer_config.json"
    if not file.is_file() or not (name := _settings(file).get("tokenizer_class")):
        return False
    import transformers

    return getattr(getattr(transformers, str(name), None), "vocab_files_names", None) == {}


def _settings(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise UserError(
            f"{path} is not a JSON object ({first_line(error)}). Save the model again."
        ) from error


def _fingerprint(folder: Path, files: list[str]) -> str:
    return fingerprint(_content(folder / file) for file in files)


def _content(path: Path) -> str:
    """Return the file's SHA-256. Reading a large model for it at each start would take minutes."""
    # The hub's cache links a large file to a blob of that name. The blob may be a link too, named otherwise.
    link = path
    while link.is_symlink():
        link = link.parent / link.readlink()
        if link.parent.name == "blobs" and re.fullmatch(r"[0-9a-f]{64}", link.name):
            return link.name
    facts = path.stat()
    if facts.st_size < _LARGE_FILE_BYTES:
        return file_fingerprint(path)
    # No program can set the time of a file's last change back, as it can that of its last modification.
    return cached(
        None, _sha256, path.resolve(), facts.st_ino, facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns
    )


def _sha256(path: Path, *stamps: int) -> str:
    return file_fingerprint(path)
