"""The column of `task.time`: dates as people write them, as numbers that put the rows in order."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from pet.data.spelling import is_blank
from pet.errors import UserError

WrittenTime = dict[bool, float]
"""This holds a time under each reading that works. The key says whether the day precedes the month."""

_START = datetime(2000, 1, 1)


def written_time(value: Any, column: str) -> WrittenTime:
    """Parse a date. A plain number, such as a year or a count of seconds, stands for itself."""
    from dateutil.parser import parse

    text, found = str(value).strip(), {}
    if re.fullmatch(r"-?\d+(\.\d+)?", text):
        return dict.fromkeys((True, False), float(text))
    numbers = re.match(r"(\d\d?)([./-])(\d\d?)\2", text)
    for day_first in () if is_blank(value) else (True, False):
        if numbers and (int(numbers[3 if day_first else 1]) > 12 or (numbers[2] == "." and not day_first)):
            continue
        with suppress(ValueError, OverflowError):
            time = parse(text[:100], default=_START, dayfirst=day_first and bool(numbers))
            found[day_first] = time.replace(tzinfo=time.tzinfo or UTC).timestamp()
    if not found:
        raise ValueError(f"{value!r:.40} in '{column}' is not a date. Write it like 2024-05-31.")
    return found


def in_one_reading(times: Sequence[WrittenTime], column: str) -> list[float]:
    ways = [[time[way] for time in times] for way in (True, False) if all(way in time for time in times)]
    if not ways or ways[0] != ways[-1]:
        raise UserError(
            f"The dates in '{column}' don't show whether the day or the month comes first. "
            "Write them like 2024-05-31, or change task.time."
        )
    return ways[0]
