"""The command line in processes that a test can signal, and what `peft=odd` notes about them."""

import os
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from tests.samples import read_jsonl, wait_for


@contextmanager
def started(*arguments, module=("pet",)):
    """In a session of its own, as from a terminal. Nothing of it outlives the test."""
    command = [sys.executable, "-m", *module, *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, start_new_session=True, **pipes) as process:
        try:
            yield process
        finally:
            with suppress(psutil.Error):
                for member in [*(own := psutil.Process(process.pid)).children(recursive=True), own]:
                    member.kill()


def notes(**only):
    file = Path(os.environ["ODD_NOTES"])
    return [note for note in (read_jsonl(file) if file.exists() else []) if note.items() >= only.items()]


def waiting(count=1):
    """The processes that have come to their third step under `peft.does=wait`."""
    wait_for(lambda: len(notes(step=3)) >= count)
    return [note["pid"] for note in notes(step=3)]


def let_go():
    Path(os.environ["ODD_NOTES"]).with_name("go").touch()


def are_gone(pids):
    def is_alive(pid):
        with suppress(psutil.NoSuchProcess):
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE

    return wait_for(lambda: not any(map(is_alive, pids)), seconds=30)
