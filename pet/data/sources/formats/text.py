"""From a file's bytes to its lines: gzip, encodings, and a limit on their length."""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO, Self, cast

import chardet

from pet.data.sources.tables import MOST_CHARACTERS
from pet.data.spelling import quoted
from pet.errors import UserError, first_line

TOO_LONG = f"the row has more than {MOST_CHARACTERS:,} characters. Shorten or remove it."

# JSON may escape one character as twelve, and a row has other columns than its text.
LONGEST_LINE = 16 * MOST_CHARACTERS
_SAMPLE_BYTES = 2**17
# Text compresses to a fifth or so. A file may unpack to this many bytes, or else to this many times its size.
_FREELY_UNPACKED, _MOST_PACKED = 2**28, 100
MOST_IN_MEMORY = 10**9  # This limits the bytes of a format that has to be read whole.


@contextmanager
def opened(path: Path, name: str) -> Iterator[IO[bytes]]:
    """Open the file for reading bytes, and decompress it if it is gzipped."""
    try:
        with path.open("rb") as file:
            yield cast(IO[bytes], gzip.GzipFile(fileobj=file)) if file.peek(2)[:2] == b"\x1f\x8b" else file
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UserError(f"{name} is damaged ({first_line(error)}). Copy or pack it again.") from error
    except OSError as error:
        raise UserError(f"Can't read {name}: {error.strerror or first_line(error)}.") from error


def first_bytes(path: Path, name: str) -> bytes:
    with opened(path, name) as file:
        return file.read(_SAMPLE_BYTES)


def unpacked_size(path: Path, name: str) -> int:
    """Return the size of the file after decompression."""
    with opened(path, name) as file:
        size = packed = path.stat().st_size
        if isinstance(file, gzip.GzipFile):
            size = file.seek(_most_unpacked(packed) + 1)
    check_compression(name, packed, size)
    return size


def check_compression(name: str, packed: int, unpacked: int) -> None:
    """Refuse a file that unpacks to far more than any table would."""
    if unpacked > _most_unpacked(packed):
        limit = f"{_MOST_PACKED} times its size"
        raise UserError(f"{name} unpacks to over {limit}, which is the limit. Check it, and unpack it.")


def _most_unpacked(packed: int) -> int:
    return max(_FREELY_UNPACKED, _MOST_PACKED * packed)


@dataclass(frozen=True)
class TextFile:
    path: Path
    name: str
    encoding: str
    newline: str  # Only this ends a line, so that a stray carriage return in a sentence does not.
    notes: list[str]

    @classmethod
    def open(cls, path: Path, name: str, encoding: str | None, is_second: bool = False) -> Self:
        """Detect the encoding. With `is_second`, `encoding` was meant for another file, so Unicode wins."""
        unpacked_size(path, name)
        sample = _non_ascii_sample(path, name)
        detected = chardet.detect(sample, prefer_superset=True, include_encodings=_ENCODINGS)
        found = codecs.lookup(detected["encoding"] or "utf-8").name
        is_unicode, notes = found.startswith("utf"), []
        if encoding and is_unicode and not codecs.lookup(encoding).name.startswith("utf"):
            if not is_second:
                raise UserError(f"{name} is {found.upper()} text, and not {encoding}. Drop {_KEY}.")
        elif encoding:
            found = encoding
        elif not (is_unicode or sample.isascii()):
            words = re.findall(r"\w{0,20}[^\x00-\x7f]\S{0,20}", sample.decode(found, "replace"))
            notes.append(
                f"{name} is not UTF-8, and was read as {found}, as in {quoted([*dict.fromkeys(words)][:3])}. "
                f"If that is wrong, set {_KEY}."
            )
        text = first_bytes(path, name).decode(found, "replace")
        return cls(path, name, found, "\r" if text.count("\r") > 2 * text.count("\n") else "\n", notes)

    def lines(self) -> Iterator[str]:
        """Yield the file's lines, each with its line ending."""
        with opened(self.path, self.name) as file:
            yield from decoded(file, self.name, self.encoding, self.newline)

    def last_line(self) -> int:
        """Return the number of the last line, ignoring the blank lines that editors leave at the end."""
        return max((number for number, line in enumerate(self.lines(), start=1) if line.strip()), default=0)

    def opening(self, count: int = 3) -> list[str]:
        """Return the first lines that are not blank. A very long line is cut short."""
        text = first_bytes(self.path, self.name).decode(self.encoding, "replace").lstrip("\ufeff")
        return list(islice(filter(str.strip, text.split(self.newline)), count))

    def read(self) -> str:
        if unpacked_size(self.path, self.name) > MOST_IN_MEMORY:
            raise UserError(f"{self.name} is over 1 GB, the limit for one document. Save it as JSON Lines.")
        with opened(self.path, self.name) as file:
            return "".join(decoded(file, self.name, self.encoding, self.newline, longest=-1))


def decoded(
    file: IO[bytes],
    name: str,
    encoding: str = "utf-8",
    newline: str = "\n",
    longest: int = LONGEST_LINE,
    first: int = 1,
) -> Iterator[str]:
    # Bytes that don't decode become lone surrogates, so that the line with them can be named.
    text = io.TextIOWrapper(file, encoding, "pet.mark", newline)
    hint = f"Save the file as UTF-8, or set {_KEY}."
    try:
        for number, line in enumerate(iter(partial(text.readline, longest), ""), start=first):
            if len(line) == longest:
                raise UserError(f"{name}, line {number}: {TOO_LONG}")
            if _MARK in line:
                raise UserError(f"{name}, line {number}: not {encoding.upper()} text. {hint}")
            yield line.removeprefix("\ufeff")
    except UnicodeError as error:
        raise UserError(f"{name} is not {encoding.upper()} text. {hint}") from error
    finally:
        if not file.closed:
            text.detach()


_KEY = "task.encoding (--encoding to predict)"
_ENCODINGS = [
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *(f"cp125{number}" for number in range(9)),
    *("cp850", "cp866", "cp874", "cp932", "cp949"),
    *("big5", "gb18030", "euc-jp", "iso8859-2", "koi8-r", "mac-roman"),
]
_MARK = "\udcff"
codecs.register_error("pet.mark", lambda error: (_MARK, cast(UnicodeDecodeError, error).end))


def _non_ascii_sample(path: Path, name: str) -> bytes:
    """Return the first lines that are not plain ASCII, since nearly all encodings agree on ASCII."""
    sample = bytearray()
    with opened(path, name) as file:
        while len(sample) < _SAMPLE_BYTES and (
            block := file.read(_SAMPLE_BYTES) + file.readline(_SAMPLE_BYTES)
        ):
            if b"\0" in block and not sample:  # UTF-16 can't be cut at a byte.
                return block
            if not block.isascii():
                sample += b"".join(line for line in block.splitlines(keepends=True) if not line.isascii())
    return bytes(sample) or b"plain"
