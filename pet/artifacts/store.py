"""Writing an artifact."""

from collections.abc import Mapping
from pathlib import Path

from torch import Tensor

from pet.artifacts.manifest import ADDED, BPE, DELTA, HEAD, Manifest
from pet.files import write_atomically
from pet.tensors import write_tensors

Tensors = Mapping[str, Tensor]


def save_artifact(
    folder: Path, delta: Tensors, head: Tensors, added: Tensors, bpe: str | None, manifest: Manifest
) -> int:
    """Returns its size in bytes."""
    folder.mkdir(exist_ok=True)
    write_tensors(folder / DELTA, delta)
    write_tensors(folder / HEAD, head)
    if added:
        write_tensors(folder / ADDED, added)
    if bpe:
        write_atomically(folder / BPE, bpe)
    manifest.write(folder)
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
