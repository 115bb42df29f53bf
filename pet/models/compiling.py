"""`torch.compile` for batches whose sizes never repeat."""

from collections.abc import Callable
from typing import ParamSpec, TypeVar

import torch

from pet.errors import UserError

P = ParamSpec("P")
T = TypeVar("T")

# Training and evaluation, the first and the last block, a single row and each phase have their own graphs.
_MOST_GRAPHS = 64


def compiled(function: Callable[P, T]) -> Callable[P, T]:
    return torch._dynamo.config.patch(recompile_limit=_MOST_GRAPHS)(torch.compile(function, dynamic=True))


def require_compiler(cuda: bool) -> None:
    from torch._inductor.cpp_builder import get_cpp_compiler
    from torch.utils._triton import has_triton

    if cuda and not has_triton():
        raise UserError(
            "hardware.compile=true needs Triton, and a GPU that it supports. Install it, or drop the key."
        )
    if not cuda:
        try:
            get_cpp_compiler()
        except RuntimeError:
            raise UserError(
                "hardware.compile=true needs a C++ compiler. Install g++, name one in CXX, or drop the key."
            ) from None
