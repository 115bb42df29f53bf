"""How the process gets its memory from Linux. Elsewhere, these do nothing."""

import ctypes
import mmap
import platform
import resource
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -3, -4
_MADV_PAGEOUT = 21
_REUSING = {_M_MMAP_MAX: 0, _M_TRIM_THRESHOLD: -1}
# glibc can't be asked for its settings. These are the ones that it reaches in any process with large arrays.
_USUAL = {_M_MMAP_MAX: 2**16, _M_MMAP_THRESHOLD: 2**25, _M_TRIM_THRESHOLD: 2**26}
_SPARING = {_M_MMAP_MAX: 2**16, _M_MMAP_THRESHOLD: 2**20, _M_TRIM_THRESHOLD: 2**21}
_users = 0


@contextmanager
def reusing_memory() -> Iterator[None]:
    """Keep freed memory for the next step. glibc would give it back, and each page would fault in again."""
    yield from _policy(_REUSING)


@contextmanager
def sparing_memory() -> Iterator[None]:
    """Give freed memory back at once. Passing copies of sharded or 16-bit weights would fragment the heap."""
    yield from _policy(_SPARING)


def _policy(options: dict[int, int]) -> Iterator[None]:
    """Apply the options, unless an outer policy is in force."""
    global _users
    if not _users:
        _set(options)
    _users += 1
    try:
        yield
    finally:
        _users -= 1
        if not _users:
            _set(_USUAL)
            give_back_memory()


def give_back_memory() -> None:
    if _GLIBC:
        _GLIBC.malloc_trim(0)


def page_out(address: int, size: int) -> None:
    """Drop pages of a mapped file, which would stay in memory while any part of it is used."""
    if _GLIBC:
        start = address - address % mmap.PAGESIZE
        _GLIBC.madvise(ctypes.c_void_p(start), ctypes.c_size_t(address + size - start), _MADV_PAGEOUT)


def _set(options: dict[int, int]) -> None:
    if _GLIBC:
        for option, value in options.items():
            _GLIBC.mallopt(option, value)


@contextmanager
def within_free_memory(sharers: int = 1) -> Iterator[None]:
    """Make an allocation beyond what is free fail. Linux would grant it, and kill the process later."""
    if sys.platform != "linux":
        yield
        return
    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    limit = psutil.Process().memory_info().data + int(0.9 * free_memory() / sharers)
    resource.setrlimit(resource.RLIMIT_DATA, (limit if soft < 0 else min(limit, soft), hard))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, (soft, hard))


def free_memory(groups: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")) -> int:
    """Return the machine's free bytes, or fewer under the cgroup (v2) limit of a container or a job."""
    free = psutil.virtual_memory().available
    with suppress(OSError):
        own = Path(membership.read_text().partition("0::/")[2].partition("\n")[0])
        for group in (groups / path for path in (own, *own.parents)):
            # ValueError is for `max`, which stands for no limit.
            with suppress(OSError, ValueError):
                counts = dict(line.split() for line in (group / "memory.stat").read_text().splitlines())
                used = int((group / "memory.current").read_text()) - int(counts["inactive_file"])
                free = min(free, int((group / "memory.max").read_text()) - used)
    return max(free, 0)
