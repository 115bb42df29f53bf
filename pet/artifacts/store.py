"""Writing an artifact."""

from collections.abc import Mapping
from pathlib import Path

from torch import Tensor

from pet.artifacts.manifest import DELTA, HEAD, Manifest
from pet.tensors import write_tensors


def save_artifact(
    folder: Path, delta: Mapping[str, Tensor], head: Mapping[str, Tensor], manifest: Manifest
) -> int:
    """Returns its size in bytes."""
    folder.mkdir(exist_ok=True)
    write_tensors(folder / DELTA, delta)
    write_tensors(folder / HEAD, head)
    manifest.write(folder)
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
