"""Telling a spreadsheet's last row of totals from a row of data."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from math import isclose
from typing import Any

from pet.data.spelling import is_blank, readings

_WORDS = re.compile(
    r"((grand|sub) ?)?(totals?|sum|count|average|mean|avg|"
    r"gesamt|summe|somme|suma|totaa?le?|итого|合计|合計)\W*"
)


@dataclass
class _Column:
    total: float = 0.0
    largest: float = 0.0
    terms: int = 0


class Footer:
    """It is shown each row in turn."""

    def __init__(self) -> None:
        self._columns: dict[tuple[int, str], _Column] = defaultdict(_Column)  # By place and decimal mark.

    def is_total(self, cells: Sequence[Any], is_last: bool) -> bool:
        """Whether the row is the last, and says that it is a total or has the sum of a column."""
        numbers = {
            (place, mark): number
            for place, cell in enumerate(cells)
            if not isinstance(cell, str) or (len(cell) < 30 and not cell[:1].isalpha())
            for mark, number in readings(cell).items()
        }
        if not is_last:
            for key, number in numbers.items():
                column = self._columns[key]
                column.total, column.terms = column.total + number, column.terms + bool(number)
                column.largest = max(column.largest, abs(number))
            return False
        words = [str(cell).strip().casefold() for cell in cells if not (is_blank(cell) or readings(cell))]
        if numbers and words and all(map(_WORDS.fullmatch, words)):
            return True
        columns = ((self._columns[key], number) for key, number in numbers.items())
        return any(
            column.terms > 4 and abs(number) > column.largest and isclose(number, column.total, rel_tol=1e-4)
            for column, number in columns
        )
