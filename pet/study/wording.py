"""How a report writes numbers and lists."""

from collections.abc import Sequence

from pet.study.inference import MOST_SEEDS, Difference

_MOST_LISTED = 8


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def listed(items: Sequence[str], last: str = "and") -> str:
    if len(items) > _MOST_LISTED:
        items = [*items[: _MOST_LISTED - 1], f"{len(items) - _MOST_LISTED + 1} more"]
    return f"{', '.join(items[:-1])} {last} {items[-1]}" if len(items) > 1 else "".join(items)


def signed(points: float) -> str:
    return f"{points:+z.1f}"


def with_interval(difference: Difference) -> str:
    interval = difference.interval
    return signed(difference.mean) + (
        f" ({signed(interval[0])} to {signed(interval[1])})" if interval else ""
    )


def what_would_settle(difference: Difference) -> str:
    """For a pair that is unresolved."""
    if difference.folds is not None:
        return (
            "it would take more rows to settle it"
            if difference.noise
            else "can't be judged without two folds in common"
        )
    if difference.seeds < 2:
        return "can't be judged " + ("on one seed" if difference.seeds else "without seeds in common")
    if difference.noise is None:
        return "can't be judged from these predictions"
    if seeds := difference.seeds_needed:
        return f"about {seeds} seeds could settle it"
    narrowest = difference.noise.half_width(MOST_SEEDS)
    if narrowest < 0.75 * difference.noise.half_width(difference.seeds):
        return f"more seeds would narrow it to ±{narrowest:.1f}, but the test set is too small to settle it"
    return "the test set is too small to settle it"


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"
    return f"{seconds / 60:.1f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def megabytes(size: float) -> str:
    return f"{size:,.0f} MB" if size >= 100 else f"{size:.1f} MB" if size >= 1 else f"{size:.2f} MB"
