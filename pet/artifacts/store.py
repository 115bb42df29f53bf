"""Writing an artifact."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from safetensors.numpy import save
from torch import Tensor

from pet.artifacts.manifest import ADDED, BPE, DELTA, HEAD, SEEN, Manifest
from pet.data.copies import Keys
from pet.system.files import write_atomically
from pet.system.tensors import write_tensors

Tensors = Mapping[str, Tensor]


def save_artifact(
    folder: Path,
    delta: Tensors,
    head: Tensors,
    added: Tensors,
    bpe: str | None,
    seen: Mapping[str, Keys],
    manifest: Manifest,
) -> int:
    """Returns its size in bytes."""
    folder.mkdir(exist_ok=True)
    write_tensors(folder / DELTA, delta)
    write_tensors(folder / HEAD, head)
    write_atomically(folder / SEEN, save({part: np.unique(keys) for part, keys in seen.items()}))
    if added:
        write_tensors(folder / ADDED, added)
    if bpe:
        write_atomically(folder / BPE, bpe)
    manifest.write(folder)
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
