"""Writing cells that a spreadsheet shows, and never runs."""

import re
from typing import Any


def inert(value: Any) -> Any:
    """Text that starts like a formula gets an apostrophe before it. A signed number is no formula."""
    if not isinstance(value, str) or re.fullmatch(r"[+-]\d+([.,]\d+)?([eE][+-]?\d+)?", value):
        return value
    return f"'{value}" if re.match(r"[\t\r]|\s*[=+\-@＝＋－＠]", value) else value  # noqa: RUF001
