"""What each column of a table looks like: words, numbers, dates, identifiers or a few recurring values."""

import re
from dataclasses import dataclass, field
from datetime import date, time
from itertools import islice
from typing import Any

from pet.data.cells import flat
from pet.data.sources.tables import Table
from pet.data.spelling import column_key, is_blank, is_chat, label_key, readings
from pet.errors import UserError

_SAMPLE_ROWS = 20_000
_DATE = re.compile(
    r"(\d{1,4}([-/. ])\w{1,9}\.?\2\d{2,4}|[^\W\d]{3,9}\.? \d\d?,? \d{4})([ T,]+\d.{0,25})?|\d\d?:\d\d(:\d\d)?"
)
_DATE_NAME = re.compile(r"(.*_)?(date|datum|time|timestamp|created|updated|modified)(_at|_on)?")
_ID_NAME = re.compile(r"(.*_)?(id|idx|index|uuid|guid|key|no\.?|nr\.?|number|#)|unnamed:0|column1")
# A word is a run of letters, or one character of a script that has no spaces.
_WORD = re.compile(r"[\u0e00-\u0e7f\u3040-\u9fff]|[^\s\u0e00-\u0e7f\u3040-\u9fff]+")


@dataclass
class ColumnProfile:
    name: str
    filled: int = 0
    words: int = 0
    numbers: int = 0
    fractions: int = 0
    dates: int = 0
    lists: int = 0
    chats: int = 0
    values: set[str] = field(default_factory=set)  # Only the start of each value is kept.

    def add(self, value: Any) -> None:
        if is_blank(value):
            return
        text = value[:200] if isinstance(value, str) else str(value)[:200]
        self.filled += 1
        self.values.add(label_key(text))
        if found := readings(value if isinstance(value, int | float) else text):
            self.numbers += 1
            self.fractions += not all(number.is_integer() for number in found.values())
        elif isinstance(value, list):
            self.lists += 1
            self.chats += is_chat(value)
        elif isinstance(value, date | time) or _DATE.fullmatch(text):
            self.dates += 1
        elif isinstance(value, str):
            self.words += len(_WORD.findall(text))

    def _mostly(self, count: int) -> bool:
        return count > 0.8 * self.filled

    @property
    def is_numeric(self) -> bool:
        return self._mostly(self.numbers)

    @property
    def is_list(self) -> bool:
        return self._mostly(self.lists)

    @property
    def recurs(self) -> bool:
        return len(self.values) <= max(2, self.filled / 2)

    @property
    def _is_bookkeeping(self) -> bool:
        is_date = self._mostly(self.dates) or bool(_DATE_NAME.fullmatch(column_key(self.name)))
        return is_date or is_id_name(self.name)

    @property
    def may_be_text(self) -> bool:
        return bool(self.words) and not (self.is_numeric or self._is_bookkeeping)

    @property
    def is_prose(self) -> bool:
        """Return whether the column holds sentences, as opposed to names, codes and long class names."""
        return self.may_be_text and self.words >= 2.5 * self.filled and len(self.values) > self.filled / 4

    @property
    def may_be_label(self) -> bool:
        if self._is_bookkeeping or (self.is_prose and not self.recurs):
            return False
        return self.is_list or bool(self.fractions) or (self.recurs and len(self.values) > 1)


def profiles_of(table: Table) -> dict[str, ColumnProfile]:
    profiles: dict[str, ColumnProfile] = {}
    first_fault = None
    for where, values, fault in islice(table.records(), _SAMPLE_ROWS):
        first_fault = first_fault or (fault and f"{where}: {fault}")
        for name, value in flat({} if fault else values).items():
            if name not in profiles:
                profiles[name] = ColumnProfile(name)
            profiles[name].add(value)
    if not profiles:
        raise UserError(first_fault or f"{table.name} has no rows. Check that it is the right file.")
    return profiles


def is_id_name(name: str) -> bool:
    return bool(_ID_NAME.fullmatch(column_key(re.sub(r"(?<=[a-z])(?=I[dD]$)", "_", name))))
