"""The ways in which people write one and the same column name, label or number."""

import ast
import json
import math
import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from typing import Any, Literal

Mark = Literal["point", "comma"]
"""A mark stands before a number's decimals. The other one may then group its thousands."""

_INVISIBLE = dict.fromkeys(map(ord, "\u200b\u200e\u200f\u2060\ufeff"))
_FORMULA_ERRORS = {"#N/A", "#NAME?", "#DIV/0!", "#NULL!", "#NUM!", "#REF!", "#SPILL!", "#VALUE!"}
_CURRENCY = "(?:[$€£¥₹]|eur|usd|gbp|chf)"
_SIGNS: list[tuple[Mark, str, str]] = [("point", ".", ","), ("comma", ",", ".")]
_NUMBERS = {
    mark: re.compile(
        rf"[+-]?((\d+|[1-9]\d{{0,2}}([{other} ']\d{{3}})+)([{sign}]\d*)?|[{sign}]\d+)(e[+-]?\d+)?"
    )
    for mark, sign, other in _SIGNS
}


def spelled(value: Any) -> str:
    """Return a name without stray spaces, and a whole number without a `.0`. `007` stays as it is."""
    text = " ".join(unicodedata.normalize("NFC", str(value)).translate(_INVISIBLE).split())
    if re.fullmatch(r"[+-]?\d\.\d+[eE][+-]0\d", text) and float(text).is_integer():  # NumPy saves these.
        return str(int(float(text)))
    return re.sub(r"^([+-]?\d+)[.,](00?|0000+)$", r"\1", text)


def label_key(value: Any) -> str:
    """Return a key that is the same for `Positive` and `positive `, and for `1`, `+1` and `1.0`."""
    return _label_key(value) if isinstance(value, str) else spelled(value).casefold()


@lru_cache(4096)
def _label_key(text: str) -> str:
    return re.sub(r"^\+(?=\d+$)|(?<=[^\W\d])\.$", "", spelled(unicodedata.normalize("NFKC", text)).casefold())


@lru_cache(4096)
def column_key(name: str) -> str:
    """Return a key that is the same for `Text Pair` and ` text_pair`, or `Sentence 1` and `sentence1`."""
    return re.sub(r"[ _-]+", "_", re.sub(r"[ _](?=\d$)", "", spelled(name).casefold()))


def is_blank(value: Any) -> bool:
    if isinstance(value, str):
        return not (value[:1].isalnum() or value.translate(_INVISIBLE).strip())
    return value is None or (isinstance(value, float) and math.isnan(value))


def is_formula_error(value: Any) -> bool:
    """Return whether the value is a spreadsheet error, such as the #N/A of a failed look-up."""
    return isinstance(value, str) and value in _FORMULA_ERRORS


def as_list(value: Any) -> list[Any] | None:
    """Return the value as a list, even if a CSV cell holds it as JSON, Python or NumPy would print it."""
    if isinstance(value, list | tuple):
        return list(value)
    text = value.strip() if isinstance(value, str) else ""
    if not re.fullmatch(r"""\[.*\]|\{['"].*\}|\(['"].*\)""", text, re.DOTALL):
        return None
    if re.fullmatch(r"[\d.\s]*", text[1:-1]):
        return [item.rstrip(".") for item in text[1:-1].split()]
    with suppress(ValueError, RecursionError):
        parsed = json.loads(text.replace("'", '"') if re.match(r"\{'[^']*':", text) else text)
        if isinstance(parsed, dict):  # Annotation tools write several labels as {"choices": [...]}.
            parts = [*parsed.values()]
            return parts[0] if len(parts) == 1 and isinstance(parts[0], list) else [parsed]
        return list(parsed)
    items = re.findall(r"""'((?:[^'\\]|\\.)*)'|"((?:[^"\\]|\\.)*)"|([^,\s][^,]*)""", text[1:-1])
    return [re.sub(r"\\(['\"\\])", r"\1", "".join(item)).strip() for item in items]


def structured(value: Any) -> Any:
    """Return the lists or objects that a CSV cell holds as JSON or as Python prints them, or the value."""
    if isinstance(value, str) and re.fullmatch(r"\s*[\[{].*[\]}]\s*", value, re.DOTALL):
        # pandas prints the lists within an object as NumPy's arrays.
        plain = re.sub(r"array\((\[.*?\])(,\s*dtype=[^)]*)?\)", r"\1", value.strip(), flags=re.DOTALL)
        for parse, text in ((json.loads, value), (ast.literal_eval, plain)):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                return parse(text)
    return value


def readings(value: Any) -> dict[Mark, float]:
    """Return the number that the value is under each decimal mark that can read it."""
    if isinstance(value, int | float) and not isinstance(value, bool):
        return dict.fromkeys(_NUMBERS, float(value)) if abs(value) < 1e300 else {}
    text = " ".join(unicodedata.normalize("NFKC", str(value)).lower().replace("\u2212", "-").split())
    text = re.sub(r"^\((.*[$€£.].*)\)$", r"-\1", text)  # Accountants put a loss in brackets.
    text = re.sub(rf"^([+-]?) ?{_CURRENCY} ?| ?({_CURRENCY}|%)$", r"\1", text)
    return {
        mark: float(re.sub("[, ']" if mark == "point" else "[. ']", "", text).replace(",", "."))
        for mark, pattern in _NUMBERS.items()
        if pattern.fullmatch(text)
    }


def decimal_mark(values: Iterable[Any]) -> Mark | None:
    """Return the mark of the first value that only one of the two marks can read."""
    return next((mark for found in map(readings, values) if len(found) == 1 for mark in found), None)


def quoted(names: Iterable[str], most: int = 30) -> str:
    """List the names in quotes, for a message."""
    shown = [f"{name!r:.60}" for name in names]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most:,} more" if len(shown) > most else "")


def is_chat(value: Any) -> bool:
    """Return whether the value is a list of messages, each with its role."""
    first = value[0] if isinstance(value, list) and value else None
    return isinstance(first, dict) and bool({"role", "from"} & first.keys())
