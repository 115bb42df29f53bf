"""Which kind of device a machine offers, and why torch can't use a GPU that is there."""

import os
import re
import subprocess
import warnings
from contextlib import suppress
from typing import Literal

from pet.errors import UserError, first_line

DeviceType = Literal["cpu", "cuda", "mps"]

_SECONDS_FOR_THE_DRIVER = 20


def find_device(asked: str, way_to_cpu: str) -> DeviceType:
    """Resolve auto, cpu, gpu or mps. `way_to_cpu` is what the user would type to get the CPU."""
    import torch

    if asked == "cpu":
        return "cpu"
    if asked != "mps":
        # Where the driver fails, torch gives the reason only as a warning.
        with warnings.catch_warnings(record=True) as complaints:
            warnings.simplefilter("always")
            if torch.cuda.is_available():
                return "cuda"
        failures = [first_line(Warning(each.message)) for each in complaints if "CUDA" in str(each.message)]
        if gpu := _drivers_gpu():
            raise _unusable(gpu, failures[0] if failures else _why_it_is_unseen(), way_to_cpu)
        if failures:
            raise _unusable("the GPU", failures[0], way_to_cpu)
    if torch.backends.mps.is_available():
        return "mps"
    if asked == "auto":
        return "cpu"
    lacking = "MPS device, which needs a Mac with Apple silicon" if asked == "mps" else "CUDA device"
    raise UserError(
        f"A GPU was asked for, but torch {torch.__version__} sees no {lacking}. Use {way_to_cpu}."
    )


def cuda_name(index: int, way_to_cpu: str) -> str:
    """Return the name of a GPU, after making sure that it starts and that torch has kernels for it."""
    import torch

    try:
        with warnings.catch_warnings(action="ignore"):  # torch warns at length of what is checked below.
            name = torch.cuda.get_device_name(index)
    except RuntimeError as error:
        raise _unusable(f"GPU {index}", first_line(error), way_to_cpu) from error
    major, minor = torch.cuda.get_device_capability(index)
    targets = torch.cuda.get_arch_list() if torch.version.cuda else []
    if targets and not any(_runs_on(target, major, minor) for target in targets):
        reason = f"it is sm_{major}{minor}, and this build has kernels for {', '.join(targets)}"
        raise _unusable(name, reason, way_to_cpu)
    return name


def has_bf16(index: int) -> bool:
    """Say whether the card computes in bf16. torch also says yes where it only emulates that, as on a T4."""
    import torch

    return bool(torch.version.hip) or torch.cuda.get_device_capability(index)[0] >= 8


def _runs_on(target: str, major: int, minor: int) -> bool:
    """Match a card. A binary serves its own generation, and PTX (`compute`) all later ones."""
    built = divmod(int(re.sub(r"\D", "", target)), 10)
    return built <= (major, minor) and (target.startswith("compute") or built[0] == major)


def _drivers_gpu() -> str | None:
    """Return the first GPU that NVIDIA's driver lists, unless the user has hidden them all."""
    if os.environ.get("CUDA_VISIBLE_DEVICES", "0").strip() in ("", "-1", "NoDevFiles"):
        return None
    with suppress(OSError, subprocess.SubprocessError):
        listed = subprocess.run(
            ["nvidia-smi", "-L"], capture_output=True, text=True, timeout=_SECONDS_FOR_THE_DRIVER
        )
        if match := re.match(r"GPU \d+: (.+?)(?: \(UUID.*)?$", listed.stdout, re.MULTILINE):
            return match[1]
    return None


def _why_it_is_unseen() -> str:
    import torch

    if not torch.backends.cuda.is_built():
        return "this build is for the CPU alone"
    if visible := os.environ.get("CUDA_VISIBLE_DEVICES"):
        return f"CUDA_VISIBLE_DEVICES={visible} may name no device"
    return f"CUDA {torch.version.cuda} does not start with this driver"


def _unusable(gpu: str, reason: str, way_to_cpu: str) -> UserError:
    import torch

    return UserError(
        f"torch {torch.__version__} can't use {gpu}: {reason}. "
        f"Install a build of torch that suits the GPU and its driver, or use {way_to_cpu}."
    )
