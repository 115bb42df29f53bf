"""The `pet` command, and its exit status."""

import os
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress

from pet import __version__
from pet.cli.chat import chat
from pet.cli.clean import clean
from pet.cli.completion import ASKING, complete, completion
from pet.cli.dashboard import dashboard
from pet.cli.embed import embed
from pet.cli.evaluate import evaluate
from pet.cli.export import export
from pet.cli.fetch import fetch
from pet.cli.methods import methods
from pet.cli.partition import partition
from pet.cli.predict import predict
from pet.cli.report import report
from pet.cli.resume import resume
from pet.cli.status import status
from pet.errors import PetError, UserError, describe, did_you_mean, is_disk_full
from pet.sweep.launching import train
from pet.system.garbage import postpone_collection
from pet.system.logs import job_log
from pet.system.signals import Interrupted, interruptible
from pet.terminal.console import MessageHandler, err, out

_FUNCTIONS = (
    *(report, predict, chat, evaluate, export, embed, methods, dashboard),
    *(status, clean, resume, fetch, partition, completion),
)
COMMANDS = {function.__name__: function for function in _FUNCTIONS}


def main(arguments: Sequence[str] | None = None) -> int:
    owns_process = arguments is None
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    if arguments[:1] == [ASKING]:
        complete(arguments[1:], COMMANDS)
        return 0
    if "--version" in arguments:
        out.print(f"pet {__version__}")
        return 0
    name = None
    try:
        with interruptible():
            if name := _take_command(arguments):
                with job_log(MessageHandler()):
                    COMMANDS[name](arguments)
            else:
                if owns_process:
                    postpone_collection()
                train(arguments)
            sys.stdout.flush()
    except PetError as error:
        for traceback in getattr(error, "__notes__", []):  # These come from another process.
            err.print(traceback)
        rank = f" in rank {os.environ['RANK']}" if os.environ.get("RANK", "0") != "0" else ""
        err.print(f"Error{rank}: {error}", style="red")
        return 2 if isinstance(error, UserError) else 1
    except KeyboardInterrupt as interrupt:
        advice = getattr(interrupt, "__notes__", [] if name else ["The same command goes on from here."])
        if os.environ.get("RANK", "0") == "0":
            with suppress(OSError):  # After a logout there is no terminal.
                err.print("Interrupted.", *advice)
        return 128 + (interrupt.number if isinstance(interrupt, Interrupted) else signal.SIGINT)
    except BrokenPipeError:  # The reader has closed the pipe, as `head` does.
        _drop_output()
        return 141
    except OSError as error:
        if not is_disk_full(error):
            raise
        err.print(f"Error: {describe(error)}", style="red")
        _drop_output()
        return 1
    return 0


def _drop_output() -> None:
    """Discard any output that can't be written, so that Python does not complain about it again at exit."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _take_command(arguments: list[str]) -> str | None:
    """Remove the command's name from the arguments. Only `--config-dir DIR` may stand before it."""
    place = 2 if arguments[:1] == ["--config-dir"] else 0
    if len(arguments) <= place or not arguments[place].isalpha():
        return None
    name = arguments.pop(place)
    if name not in COMMANDS:
        hint = f"{did_you_mean(name, COMMANDS)} The commands are {', '.join(COMMANDS)}."
        raise UserError(f"Unknown command '{name}'.{hint} To train, give KEY=VALUE pairs; see `pet --help`.")
    return name
