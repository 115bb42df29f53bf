"""What the command spares itself before its first step."""

import subprocess
import sys

PROGRAM = """
import gc, sys
from pet.cli.main import main

usual = gc.get_threshold()
assert main() == 0
assert (gc.get_threshold(), gc.get_freeze_count() > 0) == (usual, True)
assert "bitsandbytes" not in sys.modules

from peft.import_utils import is_bnb_available
from transformers.utils import is_bitsandbytes_available
assert is_bnb_available() and is_bitsandbytes_available()
"""


def test_the_collector_goes_on_and_peft_is_left_able_to_find_bitsandbytes(job):
    ended = subprocess.run([sys.executable, "-c", PROGRAM, *job], capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr
