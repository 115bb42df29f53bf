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

from pet.data.source import MOST_CHARACTERS
from pet.data.spelling import quoted
from pet.errors import UserError, first_line

TOO_LONG = f"the row has more than {MOST_CHARACTERS:,} characters. Shorten or remove it."

# JSON may spend twelve characters on one, and a row has other columns than its text.
LONGEST_LINE = 16 * MOST_CHARACTERS
_OTHER_SCRIPTS = ["cp1251", "cp1253", "cp1255", "cp1256", "cp932", "cp949", "cp950", "gb18030"]
_SAMPLE_BYTES = 2**16


@contextmanager
def opened(path: Path, name: str) -> Iterator[IO[bytes]]:
    """Unpacked, if it is gzipped."""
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


@dataclass(frozen=True)
class TextFile:
    path: Path
    name: str
    encoding: str
    newline: str  # Only this ends a line, so that a stray carriage return in a sentence does not.
    notes: list[str]

    @classmethod
    def open(cls, path: Path, name: str, encoding: str | None) -> Self:
        start = first_bytes(path, name)
        found, notes = _wide_encoding(start), []
        foreign, lines_of_utf8 = (b"", 0) if found or encoding == "utf-8" else _foreign_lines(path, name)
        # One key serves all of a task's files, and those that are plainly Unicode stay so.
        if encoding and not found and (foreign or not lines_of_utf8):
            found = encoding
        # With many lines of UTF-8, the others are damage, which no guess would mend.
        elif foreign and 5 * lines_of_utf8 < max(1, foreign.count(b"\n")):
            found = _code_page(foreign)
            words = re.findall(r"\w*[^\x00-\x7f]\S{0,20}", foreign[:2000].decode(found, "replace"))
            notes.append(
                f"{name} is not UTF-8, and was read as {found}, as in {quoted([*dict.fromkeys(words)][:3])}. "
                f"If that is wrong, {_CURE}."
            )
        found = found or "utf-8"
        try:
            text = start.decode(found, "replace")
        except LookupError:
            raise UserError(f"There is no encoding '{found}'. Name one such as utf-8 or cp1252.") from None
        return cls(path, name, found, "\r" if text.count("\r") > 2 * text.count("\n") else "\n", notes)

    def lines(self) -> Iterator[str]:
        """With their ends."""
        with opened(self.path, self.name) as file:
            yield from decoded(file, self.name, self.encoding, self.newline)

    def last_line(self) -> int:
        """Its number, without the blank lines that editors leave at the end."""
        return max((number for number, line in enumerate(self.lines(), start=1) if line.strip()), default=0)

    def opening(self) -> list[str]:
        """The first few lines that hold anything, or the start of one too long to be a row."""
        text = first_bytes(self.path, self.name).decode(self.encoding, "replace").lstrip("\ufeff")
        return list(islice(filter(str.strip, text.split(self.newline)), 3))

    def read(self) -> str:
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
    try:
        for number, line in enumerate(iter(partial(text.readline, longest), ""), start=first):
            if len(line) == longest:
                raise UserError(f"{name}, line {number}: {TOO_LONG}")
            if _MARK in line:
                raise UserError(
                    f"{name}, line {number}: not {encoding.upper()} text. Save the file as UTF-8, or {_CURE}."
                )
            yield line.removeprefix("\ufeff")
    except UnicodeError as error:
        raise UserError(f"{name} is not {encoding.upper()} text. Save it as UTF-8, or {_CURE}.") from error
    finally:
        if not file.closed:
            text.detach()


_CURE = "set task.encoding (--encoding to predict)"
_MARK = "\udcff"
codecs.register_error("pet.mark", lambda error: (_MARK, cast(UnicodeDecodeError, error).end))


def _wide_encoding(start: bytes) -> str | None:
    if start.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    even, odd = start[::2].count(0), start[1::2].count(0)
    return None if max(even, odd) <= len(start) / 20 else "utf-16-le" if odd > even else "utf-16-be"


def _foreign_lines(path: Path, name: str) -> tuple[bytes, int]:
    """Some that are not UTF-8, and how many among them and before them are that and no plain ASCII."""
    foreign, lines_of_utf8 = bytearray(), 0
    with opened(path, name) as file:
        while len(foreign) < _SAMPLE_BYTES and 0 < len(line := file.readline(LONGEST_LINE)) < LONGEST_LINE:
            try:
                lines_of_utf8 += not line.decode().isascii()
            except UnicodeDecodeError:
                foreign += line
    return bytes(foreign), lines_of_utf8


def _code_page(lines: bytes) -> str:
    """charset_normalizer tells scripts apart, but on a few accents it takes French and Italian for Czech."""
    runs = [*map(len, re.findall(rb"[\x80-\xff]+", lines))]
    if 2 * sum(run for run in runs if run > 2) <= sum(runs):
        # Inside a word, these bytes are Polish letters and no Western ones.
        return "cp1250" if re.search(rb"[a-z][\xb3\xb9\xbf][a-z]", lines) else "cp1252"
    if 20 * len(re.findall(rb"\x82[\x9f-\xf1]", lines)) > sum(runs):  # Hiragana, which it takes for Korean.
        return "cp932"
    from charset_normalizer import from_bytes

    best = from_bytes(lines, cp_isolation=_OTHER_SCRIPTS).best()
    return best.encoding if best else "cp1252"
