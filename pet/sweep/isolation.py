"""Calling a function in a process of its own, which starts with the libraries imported and nothing else done.

So no job inherits another's memory, threads or global state, and one that crashes takes only itself along.
"""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import TypeVar, cast

import cloudpickle

from pet.errors import PetError

T = TypeVar("T")

_SECONDS_TO_STOP = 20


class Crashed(PetError):
    """The process ended without an answer."""


def isolated(function: Callable[[], T]) -> T:
    """What the function returns, or the PetError that it raises."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["pet.sweep.libraries"])
    reader, writer = context.Pipe(duplex=False)
    process = context.Process(target=_serve, args=(cloudpickle.dumps(function), dict(os.environ), writer))
    with reader:
        with writer:
            process.start()
        try:
            answer = reader.recv_bytes()
        except EOFError:
            process.join()
            raise Crashed(_how_it_died(process.exitcode or 0)) from None
        except BaseException:
            process.terminate()
            raise
        finally:
            try:
                process.join(_SECONDS_TO_STOP)
            finally:
                process.kill()
    value = cloudpickle.loads(answer)
    if isinstance(value, PetError | KeyboardInterrupt):
        raise value
    return cast(T, value)


def _serve(function: bytes, environment: dict[str, str], answer: Connection) -> None:
    # Ctrl-C reaches both processes. The parent passes it on, so that it arrives here once however it came.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    threading.Thread(target=_stop_with_parent, daemon=True).start()
    os.environ.clear()
    os.environ.update(environment)
    try:
        value = cloudpickle.loads(function)()
    except (PetError, KeyboardInterrupt) as error:
        value = error
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    with suppress(BrokenPipeError):
        answer.send_bytes(cloudpickle.dumps(value))


def _stop_with_parent() -> None:
    """An orphan would train on, and keep its folder locked against the next attempt."""
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os.kill(os.getpid(), signal.SIGTERM)


def _how_it_died(status: int) -> str:
    if status == -signal.SIGKILL:
        return "Its process was killed, most likely for lack of memory. Try train.micro_batch_size=auto."
    how = (
        f"was ended by a signal ({signal.strsignal(-status)})"
        if status < 0
        else f"exited with status {status}"
    )
    return f"Its process {how}."
