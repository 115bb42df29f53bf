"""The time from the command to the end of the first step, against the imports that any script needs."""

import os
import subprocess
import sys
import time
from argparse import Namespace
from collections.abc import Iterator
from tempfile import TemporaryDirectory

from tables import Line, ratios, summary

_IMPORTS = """
import os, torch, peft
from transformers import BertForSequenceClassification
os._exit(0)
"""
_UNTIL_A_STEP = """
import os, sys
from pet.cli.main import main
from pet.runs.events import Stepped
from pet.terminal.progress import TrainingProgress
TrainingProgress.notify = lambda _, event: isinstance(event, Stepped) and os._exit(0)
main()
sys.exit("The job took no step.")
"""


def compare_start_up(asked: Namespace) -> Iterator[Line]:
    imports, jobs = [], []
    for _ in range(1 + 3 * asked.rounds):  # The first fills the caches.
        with TemporaryDirectory() as folder:
            imports.append(_timed(_IMPORTS))
            jobs.append(
                _timed(_UNTIL_A_STEP, "task=demo", "model=tiny", f"output_dir={folder}", *asked.overrides)
            )
    yield Line(
        work="tiny, to the first step",
        speed=f"{summary(jobs[1:], '.1f')} s",
        peer="the imports alone",
        lead=ratios(imports[1:], jobs[1:]),
        notes=[f"It takes {ratios(jobs[1:], imports[1:])} times as long as the imports"],
    )


def _timed(program: str, *arguments: str) -> float:
    # Bytecode is among the warm caches. pip has written that of the libraries, but not that of a checkout.
    command, variables = [sys.executable, "-c", program, *arguments], {"PYTHONDONTWRITEBYTECODE": ""}
    began = time.perf_counter()
    ended = subprocess.run(command, capture_output=True, text=True, env=os.environ | variables)
    if ended.returncode:
        raise SystemExit(ended.stderr)
    return time.perf_counter() - began
