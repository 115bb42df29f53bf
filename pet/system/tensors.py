"""Files of tensors: safetensors, keyed by name."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor


def write_tensors(path: Path, tensors: Mapping[str, Tensor]) -> None:
    # Shared tensors, as in VeRA, are copied apart, because safetensors refuses them.
    seen: set[int] = set()
    plain = {}
    for name, tensor in tensors.items():
        plain[name] = tensor.detach().cpu().contiguous()
        if (storage := plain[name].untyped_storage().data_ptr()) in seen:
            plain[name] = plain[name].clone()
        seen.add(storage)
    try:
        save_file(plain, path, metadata={"format": "pt"})
    except SafetensorError as error:
        if number := re.search(r"os error (\d+)", str(error)):
            raise OSError(int(number[1]), os.strerror(int(number[1])), str(path)) from error
        raise
    share_like_folder(path)


def share_like_folder(path: Path) -> None:
    """Let those who can read the folder read the file. safetensors would allow only the owner."""
    path.chmod(path.parent.stat().st_mode & 0o666)


def read_tensors(path: Path) -> dict[str, Tensor]:
    try:
        return load_file(path)
    except SafetensorError as error:
        raise ValueError(f"{path.name} is not a safetensors file") from error
