"""Writing an artifact."""

from collections.abc import Mapping
from pathlib import Path

from torch import Tensor

from pet.artifacts.manifest import ADDED, BPE, DELTA, HEAD, Manifest
from pet.files import write_atomically
from pet.models.model import Model
from pet.tensors import write_tensors


def save_artifact(
    folder: Path, delta: Mapping[str, Tensor], model: Model, bpe: str | None, manifest: Manifest
) -> int:
    """Returns its size in bytes."""
    folder.mkdir(exist_ok=True)
    write_tensors(folder / DELTA, delta)
    write_tensors(folder / HEAD, model.head_parameters())
    if added := model.added_parameters():
        write_tensors(folder / ADDED, added)
    if bpe:
        write_atomically(folder / BPE, bpe)
    manifest.write(folder)
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
