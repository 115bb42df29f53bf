"""Starting Accelerate on a job's device, with the job's own settings of torch."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import torch
from accelerate import Accelerator
from accelerate.state import AcceleratorState

from pet.hardware.devices import Hardware

# Accelerate would put these above pet's own keys. pet's process group does the work between processes.
_LAUNCH_VARIABLES = re.compile(r"ACCELERATE_.*|LOCAL_RANK|(OMPI_COMM_|MV2_COMM_)?WORLD_SIZE|PMI_SIZE")


@contextmanager
def accelerate(hardware: Hardware, local_rank: int = 0) -> Iterator[Accelerator]:
    # Accelerate's state outlives an Accelerator, and would hand one job's precision to the next.
    AcceleratorState._reset_state(reset_partial_state=True)
    precision = "no" if hardware.precision == "fp32" else hardware.precision
    hidden = {name: os.environ.pop(name) for name in [*os.environ] if _LAUNCH_VARIABLES.fullmatch(name)}
    try:
        accelerator = Accelerator(cpu=not hardware.gpu, mixed_precision=precision)
    finally:
        os.environ.update(hidden)
    device = torch.cuda.device(hardware.gpus[local_rank]) if hardware.device == "cuda" else nullcontext()
    try:
        with device, without_cudnn_attention(), _threads(hardware.threads):
            yield accelerator
    finally:
        AcceleratorState._reset_state(reset_partial_state=True)


@contextmanager
def without_cudnn_attention() -> Iterator[None]:
    """Avoid cuDNN's attention, which torch prefers on an H100, and which plans anew for each shape."""
    before = torch.backends.cuda.cudnn_sdp_enabled()
    torch.backends.cuda.enable_cudnn_sdp(False)
    try:
        yield
    finally:
        torch.backends.cuda.enable_cudnn_sdp(before)


@contextmanager
def _threads(count: int) -> Iterator[None]:
    # Setting even the same number may change how MKL shares its work, and with that the last digits.
    if (before := torch.get_num_threads()) == count:
        yield
        return
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
