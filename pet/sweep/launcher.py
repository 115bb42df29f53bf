"""The local launcher: Hydra runs each job as usual, but in a process of its own."""

import os
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from hydra.core.singleton import Singleton
from hydra.core.utils import JobReturn, JobStatus, run_job, setup_globals
from hydra.types import HydraContext
from omegaconf import DictConfig, open_dict

from pet.errors import PetError
from pet.sweep.jobs import Job
from pet.sweep.runner import Watcher, error_of
from pet.system.processes import Children, Crashed, isolated, own_cores
from pet.terminal.console import JOB_NAME


class Slot(NamedTuple):
    number: int  # This chooses the job's share of the cores.
    gpus: list[int]


@dataclass
class Local:
    """This launcher runs up to `count` jobs side by side."""

    context: HydraContext
    task_function: Any
    config: DictConfig
    count: int = 1

    def launch(self, overrides: Sequence[str], number: int) -> JobReturn:
        """Run one job for a sweeper other than pet's."""
        try:
            return isolated(self._call(overrides, number))
        except Crashed as crash:
            ending = JobReturn(overrides, status=JobStatus.FAILED)
            ending.return_value = crash
            return ending

    def run(self, jobs: Iterable[Job], watcher: Watcher) -> None:
        running: dict[Path, tuple[Job, Slot, float]] = {}
        with Children[Path]() as children:

            def wait() -> None:
                for folder, answer in children.ended().items():
                    job, _, began = running.pop(folder)
                    error = answer if isinstance(answer, PetError) else error_of(answer)
                    watcher.ended(job, error, time.monotonic() - began)

            for job in jobs:
                while (slot := self._free_slot(job, [slot for _, slot, _ in running.values()])) is None:
                    wait()
                running[job.folder] = job, slot, time.monotonic()
                self._start(children, job, slot, watcher.beginning([job]))
                # Wait before drawing the next job, since another sweep may take it meanwhile.
                while len(running) == self.count:
                    wait()
            while running:
                wait()

    def _free_slot(self, job: Job, taken: Sequence[Slot]) -> Slot | None:
        number = min({*range(self.count)} - {slot.number for slot in taken})
        if not job.hardware.gpu:
            return Slot(number, [])
        users = Counter(gpu for slot in taken for gpu in slot.gpus)
        gpus = sorted(job.hardware.gpus, key=users.__getitem__)[: job.hardware.processes]
        return Slot(number, gpus) if users[gpus[-1]] < job.request.config.jobs_per_gpu else None

    def _start(self, children: Children[Path], job: Job, slot: Slot, number: int) -> None:
        overrides, hardware = job.request.command.overrides, job.hardware
        if self.count == 1:
            children.start(job.folder, self._call(overrides, number))
            return
        share = {"devices": None, "processes": hardware.processes, "threads": hardware.threads}
        cores = share_of_cores(slot.number, self.count)
        gpus = {"CUDA_VISIBLE_DEVICES": visible_devices(slot.gpus)} if hardware.device == "cuda" else {}
        pinned = cores if len(cores) >= hardware.processes * hardware.threads else None
        children.start(job.folder, self._call(overrides, number, share), {JOB_NAME: job.name, **gpus}, pinned)

    def _call(
        self, overrides: Sequence[str], number: int, hardware: Mapping[str, Any] | None = None
    ) -> Callable[[], JobReturn]:
        setup_globals()
        context, task_function = self.context, self.task_function
        node = context.config_loader.load_sweep_config(self.config, list(overrides))
        with open_dict(node):
            node.hydra.job.id = node.hydra.job.num = number
            node.hardware.update(hardware or {})
        state = Singleton.get_state()

        def job() -> JobReturn:
            Singleton.set_state(state)
            return run_job(task_function, node, "hydra.sweep.dir", "hydra.sweep.subdir", context)

        return job


def share_of_cores(number: int, count: int) -> list[int]:
    """Return a job's cores. A core's hardware threads stay together. With too many jobs, shares repeat."""
    cores = sorted(own_cores(), key=_first_sibling)
    size = max(1, len(cores) // count)
    start = number * size % len(cores)
    return cores[start : start + size]


def _first_sibling(core: int) -> int:
    with suppress(OSError, ValueError):
        siblings = Path(f"/sys/devices/system/cpu/cpu{core}/topology/thread_siblings_list").read_text()
        return int(siblings.replace("-", ",").partition(",")[0])
    return core


def visible_devices(gpus: Sequence[int]) -> str:
    """Return the value of CUDA_VISIBLE_DEVICES that selects these among this process's GPUs."""
    own = os.environ.get("CUDA_VISIBLE_DEVICES")
    return ",".join(own.split(",")[gpu].strip() if own else str(gpu) for gpu in gpus)
