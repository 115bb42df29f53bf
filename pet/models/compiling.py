"""`torch.compile` for batches whose sizes never repeat."""

import os
import shutil
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any, ParamSpec, TypeVar

import torch

from pet.errors import UserError

P = ParamSpec("P")
T = TypeVar("T")

# Training and evaluation, the first and the last block, a single row and each phase have their own graphs.
_MOST_GRAPHS = 64


def compiled(function: Callable[P, T]) -> Callable[P, T]:
    limit: Any = torch.compiler.config.patch(recompile_limit=_MOST_GRAPHS)  # type: ignore[attr-defined]
    return limit(torch.compile(function, dynamic=True))


def require_compiler(cuda: bool) -> None:
    if cuda and not (find_spec("triton") and torch.cuda.get_device_capability()[0] >= 7):
        raise UserError(
            "hardware.compile=true needs Triton, and a GPU that it supports. Install it, or drop the key."
        )
    if not cuda and not shutil.which(os.environ.get("CXX", "g++")):
        raise UserError(
            "hardware.compile=true needs a C++ compiler. Install g++, name one in CXX, or drop the key."
        )
