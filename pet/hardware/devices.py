"""Choosing the devices, the processes and the precision."""

import platform
import re
from dataclasses import dataclass
from pathlib import Path

from pet.config.schema import Config, HardwareConfig, Precision
from pet.errors import UserError
from pet.formatting.wording import counted
from pet.hardware.gpus import DeviceType, cuda_name, find_device, has_bf16
from pet.hardware.process_group import ProcessGroup, group_from_environment
from pet.system.processes import own_cores

_WAY_TO_CPU = "hardware.device=cpu"
_MPS_NAME = "Apple GPU (MPS)"


@dataclass(frozen=True)
class Hardware:
    device: DeviceType
    name: str
    precision: Precision
    threads: int  # Each process has so many.
    processes: int = 1
    strategy: str = "ddp"
    gpus: tuple[int, ...] = ()  # A machine's first process takes the first of these, and so on.
    present: bool = True  # This is false for a cluster's, which its login node must assume.

    @property
    def gpu(self) -> bool:
        return self.device != "cpu"

    @property
    def sharded(self) -> bool:
        return self.strategy == "fsdp"

    @property
    def backend(self) -> str:
        """Choose the backend of torch.distributed. NCCL refuses two processes on one GPU."""
        return "nccl" if self.gpu and len({*self.gpus}) == len(self.gpus) else "gloo"

    def __str__(self) -> str:
        if not self.present:
            return f"a node's {'GPU' if self.gpu else 'CPU'}, {self.precision}"
        threads = counted(self.threads, "thread")
        if self.processes > 1:
            threads = f"{self.processes} processes ({self.strategy}) of {threads}"
        return f"{self.name}, {threads}, {self.precision}"


def choose_hardware(config: Config, stages: int | None = None, planning: bool = False) -> Hardware:
    """Choose for one of `config.jobs` jobs, with the processes of any cuts. Planning needs one device."""
    import torch

    asked, group = config.hardware, group_from_environment()
    way_to_cpu = "hardware=cpu" if asked.strategy == "auto" else _WAY_TO_CPU
    device = find_device("gpu" if asked.gpus and asked.device == "auto" else asked.device, way_to_cpu)
    if device == "mps" and (planning or _processes(config, group, 0, stages) > 1):
        if asked.device != "auto":
            raise UserError(f"Apple's GPU runs a job in one process. Use hardware=mps, or {_WAY_TO_CPU}.")
        device = "cpu"
    gpu = device != "cpu"
    gpus = _gpus(asked, device) if gpu else ()
    processes = _processes(config, group, len(gpus), stages)
    if planning and not (asked.processes or stages):
        processes = max(processes, 2)
    here = group.local_size if group.size > 1 else processes
    if gpu and not planning:
        _require_gpus(config, here, device, gpus)
    name = _name(device, gpus[group.local_rank] if gpu else 0, way_to_cpu)

    available: list[Precision] = ["fp32"]
    if device != "cuda" or has_bf16(gpus[group.local_rank]):
        available.append("bf16")
    if gpu:
        available.append("fp16")
    share = max(1, len(own_cores()) // (here * config.jobs))
    threads = asked.threads or (
        torch.get_num_threads() if here * config.jobs == 1 else min(torch.get_num_threads(), share)
    )
    strategy = _strategy(asked) if processes > 1 or planning else "ddp"
    return Hardware(device, name, _precision(asked, gpu, name, available), threads, processes, strategy, gpus)


def assume_hardware(config: Config, gpus: float) -> Hardware:
    """Describe a job that will run elsewhere, with so many GPUs. Its identity needs the precision."""
    asked = config.hardware
    gpu = asked.device == "gpu" or (asked.device == "auto" and gpus > 0)
    if gpu and 0 < gpus < (asked.processes or 1):
        raise UserError(
            f"hardware.processes={asked.processes} needs a GPU each, and a job asks Slurm for {gpus}. "
            f"Set hydra.launcher.gpus_per_node={asked.processes}."
        )
    name = "a node's GPU" if gpu else "a node without a GPU (hydra.launcher.gpus_per_node)"
    precision = _precision(asked, gpu, name, ["fp32", "bf16", "fp16"] if gpu else ["fp32", "bf16"])
    return Hardware("cuda" if gpu else "cpu", name, precision, 1, strategy=_strategy(asked), present=False)


def _gpus(asked: HardwareConfig, device: DeviceType) -> tuple[int, ...]:
    import torch

    count = torch.cuda.device_count() if device == "cuda" else 1
    if missing := [index for index in asked.gpus if index >= count]:
        raise UserError(
            f"hardware.devices names GPU {missing[0]}, and {_available(device, tuple(range(count)))}."
            + (" The numbers count within CUDA_VISIBLE_DEVICES." if device == "cuda" else "")
        )
    return asked.gpus or tuple(range(count))


def _strategy(asked: HardwareConfig) -> str:
    return "ddp" if asked.strategy == "auto" else asked.strategy


def _processes(config: Config, group: ProcessGroup, gpus: int, stages: int | None) -> int:
    asked = config.hardware
    if stages:
        there = group.size if group.size > 1 else asked.processes
        if there not in (None, stages):
            each = 1 if asked.virtual_stages == "auto" else asked.virtual_stages
            raise UserError(
                f"{asked.partition or 'hardware.cuts'} makes {stages * each} stages, for {there} processes. "
                f"Use {stages} processes, or give {counted(there * each - 1, 'cut')}."
            )
        return stages
    if group.size > 1:
        if asked.processes not in (None, group.size):
            raise UserError(
                f"hardware.processes={asked.processes}, but {group.size} were launched. Drop the key."
            )
        return group.size
    if asked.processes or asked.strategy == "auto":
        return asked.processes or 1
    return max(1, min(gpus, gpus * config.jobs_per_gpu // config.jobs)) if gpus else 2


def _require_gpus(config: Config, processes: int, device: DeviceType, gpus: tuple[int, ...]) -> None:
    if processes > len(gpus):
        raise UserError(
            f"{processes} processes on this machine need a GPU each, and {_available(device, gpus)}. "
            f"Use hardware.processes={len(gpus)}, or hardware.device=cpu."
        )
    if (needed := config.jobs * processes) > len(gpus) * config.jobs_per_gpu:
        most = len(gpus) * config.jobs_per_gpu // processes
        raise UserError(
            f"jobs={config.jobs} needs {-(-needed // config.jobs_per_gpu)} GPUs, and "
            f"{_available(device, gpus)}. "
            f"Use jobs={most}, or let jobs share them with jobs_per_gpu={-(-needed // len(gpus))}."
        )


def _available(device: DeviceType, gpus: tuple[int, ...]) -> str:
    names = ", ".join(f"{index}: {_name(device, index, _WAY_TO_CPU)}" for index in gpus)
    return f"{len(gpus)} {'is' if len(gpus) == 1 else 'are'} available ({names})"


def _precision(asked: HardwareConfig, gpu: bool, name: str, available: list[Precision]) -> Precision:
    if asked.precision == "auto":
        return "fp32" if not gpu else "bf16" if "bf16" in available else "fp16"
    if asked.precision not in available:
        raise UserError(
            f"hardware.precision={asked.precision} can't train on {name}. Use {' or '.join(available)}."
        )
    return asked.precision


def _name(device: DeviceType, index: int, way_to_cpu: str) -> str:
    if device != "cpu":
        return cuda_name(index, way_to_cpu) if device == "cuda" else _MPS_NAME
    cpuinfo = Path("/proc/cpuinfo")
    match = re.search(r"model name\s*: (.+)", cpuinfo.read_text()) if cpuinfo.exists() else None
    return f"CPU ({match[1] if match else platform.machine()})"
