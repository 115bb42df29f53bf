"""An artifact's tensors: safetensors, keyed by name."""

from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from pet.artifacts.manifest import DELTA, HEAD, Manifest
from pet.methods import Method
from pet.models.model import Model


@torch.no_grad()
def save_artifact(folder: Path, model: Model, method: Method, manifest: Manifest) -> int:
    """Returns its size in bytes."""
    folder.mkdir(exist_ok=True)
    write_tensors(folder / DELTA, method.delta(model))
    write_tensors(folder / HEAD, model.head_parameters())
    manifest.write(folder)
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def write_tensors(path: Path, tensors: Mapping[str, Tensor]) -> None:
    # Shared tensors, as in VeRA, are copied apart, because safetensors refuses them.
    seen: set[int] = set()
    plain = {}
    for name, tensor in tensors.items():
        plain[name] = tensor.detach().cpu().contiguous()
        if (storage := plain[name].untyped_storage().data_ptr()) in seen:
            plain[name] = plain[name].clone()
        seen.add(storage)
    save_file(plain, path, metadata={"format": "pt"})
    share_like_folder(path)


def share_like_folder(path: Path) -> None:
    """safetensors lets only the owner read a file, which would keep it from colleagues and containers."""
    path.chmod(path.parent.stat().st_mode & 0o666)


def read_tensors(path: Path) -> dict[str, Tensor]:
    try:
        return load_file(path)
    except SafetensorError as error:
        raise ValueError(f"{path.name} is not a safetensors file") from error
