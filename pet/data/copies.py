"""Near-duplicate rows, which must not be both trained on and scored."""

import hashlib
import re
import unicodedata
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from pet.data.rows import Row

Keys = NDArray[np.uint64]

# Mail and social media put these around a text that they pass on.
_WRAPPING = re.compile(
    r"^(\W*((re|fwd?|aw|wg|sv|tr) ?:|rt\b|\[[^]]{1,30}\]))+|https?://\S+|(?<!\w)@\w+|sent from my \w+\W*$"
    r"|</?\w{1,6} ?/?>"
)
_NO_LETTER = re.compile(
    r"[\x00-/:-@\[-`{-\xbf\u0300-\u036f\u2000-\u2bff\u3000-\u303f\ufe0f\U0001f000-\U0001faff]+"
)


def copy_key(row: Row) -> int:
    """Hash a row's texts, ignoring case, spaces, accents, punctuation, links and a reply's prefix."""
    return hashed([text and _gist(text) for text in row.texts])


def keys_of(rows: Iterable[Row]) -> Keys:
    return np.fromiter(map(copy_key, rows), np.uint64)


def hashed(value: object) -> int:
    """Return a 64-bit hash. Splits depend on it, so it must never change."""
    return int.from_bytes(hashlib.blake2b(ascii(value).encode(), digest_size=8).digest())


def _gist(text: str) -> str:
    """Reduce a text to its letters and digits, unless it is mostly symbols, as code or emoji are."""
    plain = unicodedata.normalize("NFKD", text).casefold()
    bare = _WRAPPING.sub("", plain)
    # Between digits, a sign changes the meaning.
    core = re.sub(r"(?<=\d)\W+(?=\d)", lambda sign: f"x{sign[0].strip().encode().hex()}", bare)
    letters, whole = _NO_LETTER.sub("", core), "".join(plain.split())
    return letters if 4 * len(letters) >= len(whole) and re.search(r"\D", letters) else whole
