"""Fair, fast experiments in parameter-efficient fine-tuning."""

from pet.api import compare, load, run
from pet.errors import Diverged, PetError, UserError
from pet.runs.result import Run

__version__ = "0.1.0"
__all__ = ["Diverged", "PetError", "Run", "UserError", "compare", "load", "run"]
