"""How the benchmarks print their figures."""

import statistics
from collections.abc import Iterable, Sequence


def summary(values: Sequence[float], form: str) -> str:
    return f"{statistics.median(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def ratios(values: Sequence[float], others: Sequence[float], form: str = ".2f") -> str:
    """Round by round."""
    return summary([value / other for value, other in zip(values, others, strict=True)], form)


def markdown(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])
