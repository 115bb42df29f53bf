"""Calling functions in processes of their own, which start with the libraries imported and nothing else done.

So no job inherits another's memory, threads or global state, and one that crashes takes only itself along.
"""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import cache
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from types import ModuleType
from typing import Any, Generic, Self, TypeVar, cast

import cloudpickle

from pet.errors import PetError, portable
from pet.system.signals import answer_to_parent

T = TypeVar("T")
Key = TypeVar("Key")

_SECONDS_TO_EXIT = 20
# The fork server's imports set these variables. A child takes its parent's environment, which lacks them.
set_by_imports: dict[str, str] = {}


class Crashed(PetError):
    """The process ended without an answer."""


class Children(Generic[Key]):
    """No child process outlives this context. After an interrupt they may save first, until a second one."""

    def __init__(self, start_method: str | None = None) -> None:
        self._start_method = start_method
        self._running: dict[Connection, tuple[Key, BaseProcess]] = {}

    def __len__(self) -> int:
        return len(self._running)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        try:
            if isinstance(error, KeyboardInterrupt):
                for _, process in self._running.values():
                    process.terminate()
                while self._running:
                    self._collect(None)
        finally:
            for reader, (_, process) in self._running.items():
                process.kill()
                process.join()
                reader.close()

    def start(
        self,
        key: Key,
        function: Callable[[], Any],
        environment: Mapping[str, str] | None = None,
        cores: Collection[int] | None = None,
    ) -> None:
        context: Any = multiprocessing.get_context(self._start_method or start_method())
        context.set_forkserver_preload(["pet.system.preload"])
        reader, writer = context.Pipe(duplex=False)
        setting = {**os.environ, **(environment or {})}, cores or own_cores()
        process = context.Process(target=_serve, args=(cloudpickle.dumps(function), *setting, writer))
        # The child would import the main module again, and so repeat any script that calls `pet.run`.
        main, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
        try:
            with writer:
                process.start()
        finally:
            sys.modules["__main__"] = main
        self._running[reader] = key, process

    def ended(self, timeout: float | None = None) -> dict[Key, Any]:
        """Wait for a child to end, and return what each ended one returned, or the PetError it raised."""
        answers = self._collect(timeout)
        for answer in answers.values():
            if isinstance(answer, KeyboardInterrupt):
                raise answer
        return answers

    def _collect(self, timeout: float | None) -> dict[Key, Any]:
        answers = {}
        for reader in cast(list[Connection], wait(list(self._running), timeout)):
            key, process = self._running[reader]
            try:
                answers[key] = cloudpickle.loads(reader.recv_bytes())
            except (EOFError, OSError):
                process.join()
                answers[key] = Crashed(_how_it_died(process.exitcode or 0))
            process.join(_SECONDS_TO_EXIT)
            process.kill()
            del self._running[reader]
            reader.close()
        return answers


def isolated(function: Callable[[], T], start_method: str | None = None) -> T:
    """Call the function in a process of its own, and return its value or raise its PetError."""
    with Children[None](start_method) as children:
        children.start(None, function)
        answer = children.ended()[None]
    if isinstance(answer, PetError):
        raise answer
    return cast(T, answer)


@cache
def start_method() -> str:
    """Choose forking, which saves seconds of imports, wherever the child can then use a GPU.

    Metal never works after a fork. CUDA does not if some installed library starts it when it is imported.
    """
    if sys.platform == "darwin" or isolated(cuda_started_before_the_fork, "forkserver"):
        return "spawn"
    return "forkserver"


def cuda_started_before_the_fork() -> bool:
    """Return whether this process has lost CUDA by its fork. torch has no public way to ask."""
    import torch

    return bool(torch.cuda._is_in_bad_fork())


def own_cores() -> list[int]:
    return sorted(os.sched_getaffinity(0)) if sys.platform == "linux" else list(range(os.cpu_count() or 1))


def _serve(function: bytes, environment: dict[str, str], cores: Collection[int], parent: Connection) -> None:
    try:
        answer_to_parent()
        if sys.platform == "linux":
            os.sched_setaffinity(0, cores)
        threading.Thread(target=_die_with_parent, daemon=True).start()
        os.environ.clear()
        os.environ.update(set_by_imports | environment)
        try:
            answer = cloudpickle.loads(function)()
        except Exception as error:
            answer = portable(error)
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    except KeyboardInterrupt as interrupt:
        answer = interrupt
    with suppress(BrokenPipeError):
        parent.send_bytes(cloudpickle.dumps(answer))


def _die_with_parent() -> None:
    """Kill this process when its parent dies. An orphan would train on, and keep its folder locked."""
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os.kill(os.getpid(), signal.SIGKILL)


def _how_it_died(status: int) -> str:
    if status == -signal.SIGKILL:
        return "Its process was killed, most likely for lack of memory. Try train.micro_batch_size=auto."
    if status < 0:
        return f"Its process was ended by a signal ({signal.strsignal(-status)})."
    return f"Its process exited with status {status}."
