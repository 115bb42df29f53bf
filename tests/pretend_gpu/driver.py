"""What a CUDA build of torch has in C. The Python of `torch.cuda` above it stays the real one.

So `is_available`, the choice between NVML and the runtime, and the refusal to start in a bad fork all behave
as they do on a card.
"""

import os
import weakref
from dataclasses import dataclass, field
from types import SimpleNamespace

import torch

from tests.pretend_gpu import CAPABILITY


@dataclass
class Card:
    capacity: int = 16 * 2**30
    started: bool = False
    in_bad_fork: bool = False
    forbids_waits: bool = False
    allocated: int = 0
    peak: int = 0
    generator: torch.Generator = field(default_factory=torch.Generator)
    _storages: set = field(default_factory=set)

    @property
    def capability(self):
        return tuple(map(int, os.environ.get(CAPABILITY, "8.0").split(".")))

    def start(self):
        self.started = True

    def count(self):
        """To ask the runtime how many devices there are starts it."""
        self.start()
        return int(os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1"))

    def wait(self, reason):
        if self.forbids_waits:
            raise RuntimeError(f"called a synchronizing CUDA operation ({reason})")

    def allocate(self, storage):
        """The memory counts until the storage is freed."""
        if (key := id(storage)) not in self._storages:
            size = storage.nbytes()
            if self.allocated + size > self.capacity:
                raise torch.OutOfMemoryError(f"CUDA out of memory. Tried to allocate {size} bytes.")
            self._storages.add(key)
            self.allocated += size
            self.peak = max(self.peak, self.allocated)
            weakref.finalize(storage, self._free, key, size).atexit = False

    def _free(self, key, size):
        self._storages.remove(key)
        self.allocated -= size

    def properties(self, _):
        major, minor = self.capability
        sizes = {"total_memory": self.capacity, "multi_processor_count": 108}
        return SimpleNamespace(name="Pretend GPU", major=major, minor=minor, **sizes)


CARD = Card()


def install():
    os.register_at_fork(after_in_child=lambda: setattr(CARD, "in_bad_fork", CARD.started))
    vars(torch._C).update(
        _cuda_init=CARD.start,
        _cuda_getDeviceCount=CARD.count,
        _cuda_getDevice=lambda: 0,
        _cuda_setDevice=lambda _: None,
        _cuda_getArchFlags=lambda: "sm_75 sm_80 sm_90 compute_90",
        _cuda_getCurrentRawStream=lambda _: 0,
        _cuda_emptyCache=lambda: None,
        _cuda_synchronize=lambda: CARD.wait("synchronize"),
        _cuda_set_sync_debug_mode=lambda mode: setattr(CARD, "forbids_waits", mode == 2),
    )
    vars(torch.cuda).update(
        _cudart=object(),
        _queued_calls=[],
        _is_in_bad_fork=lambda: CARD.in_bad_fork,
        _raw_device_count_nvml=lambda: 1,
        _get_device_properties=CARD.properties,
        _exchange_device=lambda _: 0,
        _maybe_exchange_device=lambda _: 0,
        default_generators=(CARD.generator,),
        is_current_stream_capturing=lambda: False,
        mem_get_info=lambda *_: (CARD.capacity - CARD.allocated, CARD.capacity),
        memory_allocated=lambda *_: CARD.allocated,
        max_memory_allocated=lambda *_: CARD.peak,
        reset_peak_memory_stats=lambda *_: setattr(CARD, "peak", CARD.allocated),
    )
    torch.backends.cuda.is_built = lambda: True
    torch.accelerator.current_accelerator = lambda *_, **__: torch.device("cuda")
