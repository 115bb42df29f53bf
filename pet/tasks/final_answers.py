"""`task.answer`: taking the final answer out of a text, in a form in which equal answers are equal."""

import re
import unicodedata
from collections.abc import Callable
from decimal import Decimal
from functools import partial

from pet.errors import UserError

Extract = Callable[[str], str | None]
"""This returns a text's answer, or None if it has none."""

LIKELIHOOD = "likelihood"

# A minus sign after a number or a bracket subtracts.
_NUMBER = re.compile(
    r"((?<![\w)\]])-)?[$€£]?((?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|(?<![\w.])\.\d+)(/\d+)?"
)
# A small letter counts only if no word follows, since "a" is an article too.
_CHOICE = r"[\s:*(\[]*(?:(?i:answer|option|choice)\s?)?([A-H](?!\w)|\d\d?(?!\w)|[a-h](?=[.,:)\]*]|\s*$))"
# These go from the surest way to name a choice to the least sure. Of several statements, the last stands.
_STATEMENT = re.compile(rf"(?i:\b(?:answer|option|choice)(?: is| would be|:)){_CHOICE}")
_OPENING = re.compile(rf"\A{_CHOICE}(?=[.,:)\]*\n]|\s*$)")
_MENTION = re.compile(r"(?i:\b(?:answer|option|choice))\s?([A-H]|\d\d?)\b|\(([A-Ha-h])\)")


def extractor(answer: str) -> Extract:
    if answer == LIKELIHOOD:
        raise UserError(
            "task.answer=likelihood is for task.kind=multiple_choice. Set that, or task.answer=choice."
        )
    if named := {"number": last_number, "choice": named_choice}.get(answer):
        return named
    try:
        return partial(_last_match, re.compile(answer, re.MULTILINE))
    except re.error as error:
        raise UserError(
            f"task.answer={answer!r} is no regular expression ({error}). Fix it, or use number or choice."
        ) from error


def last_number(text: str) -> str | None:
    """Return the last number, so that $1,200.50 and 1200.5 are one."""
    if not (found := _NUMBER.findall(unicodedata.normalize("NFKC", text).replace("\u2212", "-"))):
        return None
    sign, digits, divisor = found[-1]
    number = f"{Decimal(digits.replace(',', '')):f}"
    number = number.rstrip("0").rstrip(".") if "." in number else number
    return f"{sign if number != '0' else ''}{number}{divisor}"


def named_choice(text: str) -> str | None:
    """Return the letter or the number of the choice that the text settles on."""
    found = _STATEMENT.findall(text)[-1:] or _OPENING.findall(text) or [*map("".join, _MENTION.findall(text))]
    return found[0].upper() if found else None


def _last_match(pattern: re.Pattern[str], text: str) -> str | None:
    """Return the last match, or its first group, without regard to case and spaces."""
    found = [match[min(1, pattern.groups)] or "" for match in pattern.finditer(text)]
    return " ".join("".join(found[-1:]).split()).casefold() or None
