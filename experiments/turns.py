"""Contenders that live side by side, each in a process of its own, and work one at a time.

A shared machine changes its speed within seconds. Short turns spread that over all contenders, and each pays
for its start-up and its compilation once.
"""

import multiprocessing
import os
import random
import re
import resource
import sys
import time
import traceback
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

# Idle OpenMP threads spin for a moment, which the next contender should not pay for.
_PAUSE = 0.03
_SECONDS_TO_EXIT = 10


@dataclass
class Record:
    seconds: dict[str, list[float]] = field(default_factory=dict)  # Of each turn, by the kind of work.
    peak_mb: dict[str, float] = field(default_factory=dict)  # At the end of that work.
    operations: dict[str, int] = field(default_factory=dict)  # Of one step, on a GPU.
    answer: Any = None  # What the contender returned.


class Clock:
    """What a contender does between `stop` and `start` is not timed, and the others wait for it."""

    def __init__(self, referee: Connection, scratch: str) -> None:
        self._referee = referee
        self.scratch = scratch  # A folder for the contender's outputs.
        self.record = Record()
        self._counting = ExitStack()

    def start_counting(self) -> None:
        from counting import Counting

        self.record.operations = self._counting.enter_context(Counting()).counts

    def stop_counting(self) -> None:
        self._counting.close()

    def start(self) -> None:
        """Wait for the next turn."""
        _wait_for_gpu()
        self._referee.send(None)
        self._referee.recv()
        self._began = time.perf_counter()

    def stop(self, work: str) -> None:
        import torch

        gpu = _wait_for_gpu()
        self.record.seconds.setdefault(work, []).append(time.perf_counter() - self._began)
        self.record.peak_mb[work] = torch.cuda.max_memory_allocated() / 2**20 if gpu else process_peak_mb()


Contender = Callable[[Clock], Any]


def in_turns(contenders: Mapping[str, Contender]) -> dict[str, Record]:
    context = multiprocessing.get_context("spawn")
    lines: dict[str, Connection] = {}
    processes = []
    with ExitStack() as stack:
        for name, contender in contenders.items():
            lines[name], theirs = context.Pipe()
            scratch = stack.enter_context(TemporaryDirectory())
            process = context.Process(target=_serve, args=(contender, theirs, scratch))
            process.start()
            processes.append(process)
            theirs.close()
            stack.callback(process.join)
            stack.callback(process.kill)
        records = {name: _hear(name, line) for name, line in lines.items()}
        chance = random.Random(0)
        while waiting := [name for name, record in records.items() if record is None]:
            for name in chance.sample(waiting, len(waiting)):
                time.sleep(_PAUSE)
                lines[name].send(None)
                records[name] = _hear(name, lines[name])
        for line, process in zip(lines.values(), processes, strict=True):
            line.send(None)
            process.join(_SECONDS_TO_EXIT)
    return records


def _wait_for_gpu() -> bool:
    """Says whether one is in use."""
    import torch

    if gpu := torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return gpu


def process_peak_mb() -> float:
    """Linux's `ru_maxrss` starts from the parent's, so its own count is read where there is one."""
    status = Path("/proc/self/status")
    if status.exists() and (match := re.search(r"VmHWM:\s*(\d+) kB", status.read_text())):
        return int(match[1]) / 2**10
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def _hear(name: str, line: Connection) -> Any:
    try:
        message = line.recv()
    except EOFError:
        raise SystemExit(f"The process of '{name}' died, most likely for lack of memory.") from None
    if isinstance(message, str):
        raise SystemExit(f"'{name}' failed:\n{message}")
    return message


def _serve(contender: Contender, referee: Connection, scratch: str) -> None:
    silence = os.open(os.devnull, os.O_WRONLY)
    for stream in (sys.stdout, sys.stderr):
        os.dup2(silence, stream.fileno())
    clock = Clock(referee, scratch)
    try:
        clock.record.answer = contender(clock)
        referee.send(clock.record)
        referee.recv()  # To exit now would take from the next contender's last turn.
    except Exception:
        referee.send(traceback.format_exc())
