"""Building the kernels in this folder with the machine's C compiler, once, and calling them."""

import ctypes
import math
import os
import platform
import shlex
import subprocess
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from torch import Tensor

from pet.errors import first_line
from pet.system.files import cache_folder, file_fingerprint, fingerprint, write_atomically
from pet.system.logs import log

_SOURCES = sorted(Path(__file__).parent.glob("*.[ch]"))
_FLAGS = ["-std=gnu11", "-O3", "-fno-math-errno", "-fopenmp", "-shared", "-fPIC"]
# The flags follow the capability that torch reports, so that different machines can share a cache.
INSTRUCTIONS = {"AVX512": ["-mavx512f", "-mavx512dq", "-mfma"], "AVX2": ["-mavx2", "-mfma"]}
_FEWEST_BY_NUMPY = 2**16


class Kernels:
    def __init__(self, file: Path) -> None:
        self._library = ctypes.CDLL(str(file))
        self.lanes: int = self._library.lanes()

    def call(self, name: str, *arguments: Tensor | int | float | None) -> None:
        """Call a kernel, with the number of threads added as its last argument."""
        getattr(self._library, name)(*map(_for_c, arguments), ctypes.c_int64(torch.get_num_threads()))


def empty(*shape: int) -> Tensor:
    """Allocate a kernel's output in fp32.

    torch asks for aligned memory, which glibc 2.36 can't take from a freed block of the same size. The gaps
    then take nearly as much as a decoder's activations do. So numpy allocates, and this aligns.
    """
    if (size := math.prod(shape)) < _FEWEST_BY_NUMPY:
        return torch.empty(shape, dtype=torch.float32, device="cpu")
    values = np.empty(size + 16, np.float32)
    start = -values.ctypes.data % 64 // 4
    return torch.from_numpy(values[start : start + size].reshape(shape))


def _for_c(argument: Tensor | int | float | None) -> object:
    if isinstance(argument, Tensor):
        assert argument.is_contiguous() and argument.is_cpu and argument.element_size() >= 4  # noqa: PT018
        return ctypes.c_void_p(argument.data_ptr())
    if argument is None:
        return None
    return ctypes.c_double(argument) if isinstance(argument, float) else ctypes.c_int64(argument)


@cache
def kernels() -> Kernels | None:
    # Only on Linux is the compiler's OpenMP the one that torch has loaded, with the same threads.
    if os.environ.get("PET_KERNELS") == "0" or sys.platform != "linux":
        return None
    try:
        return built(INSTRUCTIONS.get(torch.backends.cpu.get_cpu_capability(), []))
    except (OSError, ValueError) as error:
        log.warning(
            f"Running without pet's CPU kernels, which is slower: {first_line(error)}. They need gcc, or a "
            "compiler named in CC. Set PET_KERNELS=0 to skip them and this warning."
        )
        return None


def built(instructions: list[str]) -> Kernels:
    flags = [*_FLAGS, *instructions]
    key = fingerprint([*map(file_fingerprint, _SOURCES), flags, platform.machine(), platform.libc_ver()])
    folder = cache_folder() / "kernels" / key[:32]
    # A file is named by its contents, because to load a damaged one would crash the process.
    with suppress(OSError):
        for file in folder.glob("*.so"):
            if file_fingerprint(file) == file.stem:
                return Kernels(file)
    with TemporaryDirectory() as scratch:
        file = Path(scratch, f"{key}.so")
        sources = [str(source) for source in _SOURCES if source.suffix == ".c"]
        command = [*shlex.split(os.environ.get("CC") or "gcc"), *flags, *sources, "-o", str(file), "-lm"]
        ended = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if ended.returncode:
            log.debug(ended.stderr)
            raise OSError(f"{command[0]} failed to build them")
        with suppress(OSError):
            write_atomically(kept := folder / f"{file_fingerprint(file)}.so", file.read_bytes())
            return Kernels(kept)
        return Kernels(file)
