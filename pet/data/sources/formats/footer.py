"""Telling a spreadsheet's row of totals from a row of data."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from math import isclose
from typing import Any

from pet.data.spelling import is_blank, readings

_WORDS = re.compile(
    r"((grand|sub) ?)?(totals?|sum|count|average|mean|avg|"
    r"gesamt|summe|somme|suma|totaa?le?|итого|合计|合計)\b\W*"
)
_MOST_VALUES = 1000


@dataclass
class _Column:
    total: float = 0.0
    largest: float = 0.0
    terms: int = 0
    values: set[float] = field(default_factory=set)

    def add(self, number: float) -> None:
        self.total += number
        self.largest = max(self.largest, abs(number))
        self.terms += bool(number)
        if len(self.values) < _MOST_VALUES:
            self.values.add(number)

    def is_sum(self, number: float) -> bool:
        return self.terms > 4 and abs(number) > self.largest and isclose(number, self.total, rel_tol=1e-4)


class Footer:
    """This sees each row in turn, and keeps running totals to compare later rows with."""

    def __init__(self) -> None:
        # A column is summed once for each decimal mark.
        self._columns: dict[tuple[int, str], _Column] = defaultdict(_Column)

    def is_total(self, cells: Sequence[Any], is_first: bool, is_last: bool) -> bool:
        """Spot a total. At either end a word or a sum is enough; elsewhere it takes both, or "subtotal"."""
        numbers = {
            (place, mark): number
            for place, cell in enumerate(cells)
            if not isinstance(cell, str) or (len(cell) < 30 and not cell[:1].isalpha())
            for mark, number in readings(cell).items()
        }
        if not numbers:
            return False
        places = {place for place, _ in numbers}
        others = (cell for place, cell in enumerate(cells) if place not in places and not is_blank(cell))
        words = " ".join(str(cell)[:40].strip().casefold() for cell in others)
        columns = [(self._columns[key], number) for key, number in numbers.items()]
        if _WORDS.fullmatch(words) and (is_first or is_last or words.startswith(("sub", "grand"))):
            return True
        # "Average price" has a number of its own, where the review "Average product" has a usual rating.
        says_so = bool(_WORDS.match(words)) and len(words.split()) < 4
        if is_last and says_so and all(number not in column.values for column, number in columns):
            return True
        if (is_last or says_so) and any(column.is_sum(number) for column, number in columns):
            return True
        for column, number in columns:
            column.add(number)
        return False
