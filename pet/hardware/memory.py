"""A job's peak memory, which is the GPU's where it runs on one and else the process's, and a GPU's room."""

import gc
import re
import resource
import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import torch

from pet.hardware.devices import Hardware
from pet.hardware.gpus import DeviceType
from pet.hardware.process_group import group_from_environment


class Room(NamedTuple):
    free_mb: float
    total_mb: float


def reset_peak_memory(device: DeviceType) -> None:
    """Forget earlier jobs of this process. Outside Linux, the process's own peak can't be reset."""
    gc.collect()
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
    elif device == "mps":
        torch.mps.empty_cache()
    else:
        with suppress(OSError):
            Path("/proc/self/clear_refs").write_text("5")


def peak_memory_mb(device: DeviceType) -> int:
    if device == "cuda":
        return round(torch.cuda.max_memory_allocated() / 2**20)
    if device == "mps":  # torch keeps no peak there, but its allocator holds on to what it has needed.
        return round(torch.mps.driver_allocated_memory() / 2**20)
    status = Path("/proc/self/status")
    if status.exists() and (match := re.search(r"VmHWM:\s*(\d+) kB", status.read_text())):
        return round(int(match[1]) / 2**10)
    unit = 1 if sys.platform == "darwin" else 2**10
    return round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 2**20)


def room_on_gpu(hardware: Hardware) -> Room | None:
    """Measure this process's GPU, or return None where the driver does not say, as for some virtual GPUs."""
    with suppress(RuntimeError):
        if hardware.device == "mps":
            return Room(*[torch.mps.recommended_max_memory() / 2**20] * 2)
        torch.cuda.empty_cache()
        free, total = torch.cuda.mem_get_info(hardware.gpus[group_from_environment().local_rank])
        return Room(free / 2**20, total / 2**20)
    return None


def is_out_of_memory(error: Exception) -> bool:
    """Recognise the error by its text too, since only CUDA's allocator has a class of its own."""
    signs = ("can't allocate memory", "bad_alloc", "out of memory", "CUBLAS_STATUS_ALLOC_FAILED")
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or any(
        sign in str(error) for sign in signs
    )
