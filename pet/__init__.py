"""Fair, fast experiments in parameter-efficient fine-tuning."""

import sys

if sys.platform == "win32":
    sys.exit(
        "pet runs on Linux and macOS. On Windows, use it in WSL: https://learn.microsoft.com/windows/wsl"
    )

from pet.api import compare, load, run, run_sweep
from pet.errors import Diverged, PetError, UserError
from pet.runs.result import Run
from pet.version import __version__ as __version__

__all__ = ["Diverged", "PetError", "Run", "UserError", "compare", "load", "run", "run_sweep"]
