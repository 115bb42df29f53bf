"""How messages and reports write counts, lists, times and sizes."""

from collections.abc import Sequence

_MOST_LISTED = 8


def counted(number: float, noun: str) -> str:
    return f"{round(number, 2):,.15g} {noun}{'' if number == 1 else 's'}"


def listed(items: Sequence[str], last: str = "and") -> str:
    if len(items) > _MOST_LISTED:
        items = [*items[: _MOST_LISTED - 1], f"{len(items) - _MOST_LISTED + 1} more"]
    return f"{', '.join(items[:-1])} {last} {items[-1]}" if len(items) > 1 else "".join(items)


def duration(seconds: float, fine: bool = False) -> str:
    """Put a time in words. `fine` gives at least two digits, for a time that was measured."""
    if seconds < 100:
        return f"{seconds:.{int(fine and seconds < 10)}f} s"
    return f"{seconds / 60:.{int(fine)}f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def megabytes(size: float) -> str:
    return f"{size:,.0f} MB" if size >= 100 else f"{size:.1f} MB" if size >= 1 else f"{size:.2f} MB"
