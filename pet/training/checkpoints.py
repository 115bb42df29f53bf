"""When to save a checkpoint, and getting one from a job's processes to the disk and back."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor

from pet.config.schema import TrainConfig
from pet.hardware.devices import Hardware
from pet.hardware.memory import peak_memory_mb
from pet.runs.checkpoints import TENSORS, newest_checkpoint, write_checkpoint
from pet.system.logs import log
from pet.system.tensors import read_tensors, write_tensors
from pet.training.strategies import Strategy


class Snapshot(NamedTuple):
    values: dict[str, Any]
    tensors: dict[str, Tensor]


@dataclass
class Checkpoints:
    """Only the main process has the folder, so the other machines need not share its disk."""

    folder: Path | None
    config: TrainConfig
    hardware: Hardware
    strategy: Strategy

    def __post_init__(self) -> None:
        self.group = self.strategy.group
        newest = newest_checkpoint(self.folder) if self.folder else None
        self.source = newest[0] if newest else None
        self._values = newest[1] if newest else None
        self._saved_at = time.monotonic()
        self._place: tuple[int, int] | None = None  # This is the newest's phase and step.
        self._earlier_peak_mb = 0

    def load(self) -> Snapshot | None:
        """Load the checkpoint to go on from."""
        if not (values := self.group.broadcast(self._values)):
            return None
        self._place, self._earlier_peak_mb = (values["phase"], values["step"]), values["peak_memory_mb"]
        log.info(f"Resuming after step {values['step']:,} of the {values['name']}.")
        if values["hardware"] != str(self.hardware):
            log.info(f"It began on {values['hardware']}. Other hardware has other dropout and rounding.")
        # These are copies, because the file is mapped, and will be deleted.
        tensors = read_tensors(self.source / TENSORS) if self.source else {}
        own = {name: tensor.clone() for name, tensor in tensors.items()}
        names = self.group.broadcast([*own])
        return Snapshot(values, {name: self.group.broadcast(own.get(name, Tensor())) for name in names})

    def is_due(self, step: int) -> bool:
        """Say whether one is due, by this process's clock."""
        steps, seconds = self.config.checkpoint_every, self.config.checkpoint_seconds
        by_time = seconds is not None and time.monotonic() - self._saved_at >= seconds
        return by_time or (steps is not None and step % steps == 0)

    def has(self, phase: int, step: int) -> bool:
        return self._place == (phase, step)

    def save(self, values: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> None:
        state = {**values, "hardware": str(self.hardware), "peak_memory_mb": self.peak_memory_mb()}
        whole = self.strategy.state(tensors)
        if self.folder:
            count = self.config.checkpoint_count
            write_checkpoint(self.folder, state, lambda path: write_tensors(path, whole), count)
        self.group.all_max(0)  # None may leave on a signal while the main process still writes.
        self._place, self._saved_at = (values["phase"], values["step"]), time.monotonic()

    def peak_memory_mb(self) -> int:
        """Return the peak of any one process, in any attempt."""
        return max(self._earlier_peak_mb, *self.group.all_max(peak_memory_mb(self.hardware.device)))
