"""Writing cells that a spreadsheet shows, and never runs."""

import re
from typing import Any


def inert(value: Any) -> Any:
    """Put an apostrophe before text that starts like a formula, unless it is a signed number."""
    if not isinstance(value, str) or re.fullmatch(r"[+-]\d+([.,]\d+)?([eE][+-]?\d+)?", value):
        return value
    return f"'{value}" if re.match(r"[\t\r]|\s*[=+\-@＝＋－＠]", value) else value  # noqa: RUF001
