"""Starting one job's processes on this machine, as torchrun would."""

import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

from pet.errors import PetError
from pet.hardware.process_group import RankFailure, init_process_group
from pet.system.processes import Children, Crashed

T = TypeVar("T")

# After one has failed, the others find that out by themselves, and the main one records it.
_SECONDS_TO_FOLLOW = 10


def in_workers(function: Callable[[], T], count: int) -> T:
    """Return what the main process's call returns. If any fails, end all, and raise the first cause."""
    answers: dict[int, Any] = {}
    deadline: float | None = None
    with TemporaryDirectory() as scratch, Children[int]() as children:
        for rank in range(count):
            place = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": count, "LOCAL_WORLD_SIZE": count}
            network = {"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {}
            environment = {name: str(value) for name, value in (place | network).items()}
            children.start(rank, partial(_work, function, Path(scratch, "meeting").as_uri()), environment)
        while children and (deadline is None or time.monotonic() < deadline):
            answers |= children.ended(None if deadline is None else deadline - time.monotonic())
            if deadline is None and any(isinstance(answer, PetError) for answer in answers.values()):
                deadline = time.monotonic() + _SECONDS_TO_FOLLOW
    failures = {rank: answer for rank, answer in answers.items() if isinstance(answer, PetError)}
    if not failures:
        return answers[0]
    rank = min(failures, key=lambda rank: isinstance(failures[rank], RankFailure))
    if isinstance(failures[rank], Crashed):
        raise Crashed(f"Rank {rank} of {count} died. {failures[rank]}")
    raise failures[rank]


def _work(function: Callable[[], T], rendezvous: str) -> T:
    init_process_group(rendezvous)
    return function()
