"""Keeping transformers' padded pass from making the host wait for a GPU."""

from contextlib import AbstractContextManager
from typing import Any
from unittest.mock import patch

from transformers import masking_utils


def without_reading_masks() -> AbstractContextManager[Any]:
    """It reads each mask to see whether it can do without one, unless it takes itself to be traced."""
    return patch.object(masking_utils, "is_tracing", lambda *_: True)
