"""Writing Markdown in which the user's text stays text."""

import re
from collections.abc import Sequence


def text(plain: str) -> str:
    """Escape text so that Markdown shows it as it is. An underscore inside a word needs no escape."""
    return re.sub(r"([\\`*\[\]<>|&#~$]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", " ".join(plain.split()))


def code(source: str, language: str = "") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", source))])
    return f"{fence}{language}\n{source.rstrip()}\n{fence}"


def table(header: Sequence[str], align: str, rows: Sequence[Sequence[str]]) -> str:
    """Lay out cells that are Markdown already. `align` has l or r for each column."""
    rule = ["---:" if side == "r" else "---" for side in align]
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, rule, *rows])
