"""How the benchmarks print their figures."""

import statistics
from collections.abc import Iterable, Sequence
from typing import NamedTuple

HEADER = [
    *("work", "pet", "share of the limit", "the best peer", "speed-up over it", "over the default Trainer"),
    *("peak memory, MB", "share of the best peer's", "of the default Trainer's"),
]


class Line(NamedTuple):
    """This is a row of the benchmark's table, and what is said of it below."""

    work: str
    speed: str
    limit: str = ""
    peer: str = ""
    lead: str = ""
    lead_over_default: str = ""
    memory: str = ""
    share: str = ""
    share_of_default: str = ""
    notes: Sequence[str] = ()

    def __str__(self) -> str:
        return f"| {' | '.join(map(str, self[: len(HEADER)]))} |"


def summary(values: Sequence[float], form: str) -> str:
    return f"{statistics.median(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def ratios(values: Sequence[float], others: Sequence[float], form: str = ".2f") -> str:
    """Round by round."""
    return summary([value / other for value, other in zip(values, others, strict=True)], form)


def markdown(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])
