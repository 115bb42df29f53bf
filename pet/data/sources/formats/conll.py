"""CoNLL and CoNLL-U: a line for each word with its tags, and a blank line after each sentence."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain, groupby

from pet.data.sources.formats.dialect import Dialect
from pet.data.sources.formats.text import TextFile
from pet.data.sources.tables import Record, Table
from pet.metrics.tags import OUTSIDE, fits_entities

SUFFIXES = (".conll", ".conllu", ".iob", ".iob2", ".bio", ".bioes")

_CONLL_U = ["id", "tokens", "lemma", "tags", "xpos", "feats", "head", "deprel", "deps", "misc"]
_SAMPLE_LINES = 500
_NEARLY_ALL = 0.9  # A few faulty lines must not hide the format, so that their error can name them.
_HEADER = re.compile(r"(token|word)s?\s.*(tag|label|ner)s?", re.IGNORECASE)
_NUMBER = re.compile(r"\d+([-.]\d+)?")


@dataclass(frozen=True)
class _Fields:
    """This says how the lines of one file are split, as its first lines show."""

    separator: str
    columns: Sequence[Sequence[str]]  # These are the fields of the lines that have the usual number of them.
    is_regular: bool

    @classmethod
    def of(cls, file: TextFile) -> "_Fields":
        lines = [line for line in file.opening(_SAMPLE_LINES) if not re.match(r"# |-DOCSTART-", line)]
        separator = "\t" if 2 * sum("\t" in line.strip() for line in lines) > len(lines) else " "
        rows = [_split(line, separator) for line in lines] or [[""]]
        [(width, count)] = Counter(map(len, rows)).most_common(1)
        columns = [*zip(*(row for row in rows if len(row) == width), strict=True)]
        return cls(separator, columns, width > 1 and count >= _NEARLY_ALL * len(rows))

    @property
    def is_numbered(self) -> bool:
        return len(self.columns) > 2 and all(map(_NUMBER.fullmatch, self.columns[0]))

    @cached_property
    def is_conll_u(self) -> bool:
        return self.is_numbered and len(self.columns) == len(_CONLL_U)

    @property
    def entity_columns(self) -> list[int]:
        shares = (sum(map(fits_entities, column)) / len(column) for column in self.columns)
        return [n for n, share in enumerate(shares) if share >= _NEARLY_ALL and OUTSIDE in self.columns[n]]

    @property
    def names(self) -> list[str]:
        """Call two columns `tokens` and `tags`, and the others by their place."""
        if self.is_conll_u:
            return _CONLL_U
        names = [f"column{number + 1}" for number in range(len(self.columns))]
        # CoNLL-2003 has its entities after its chunks. Files that number their words have nested ones last.
        tags = (self.entity_columns or [len(names) - 1])[0 if self.is_numbered else -1]
        names[tags] = "tags"
        names[int(self.is_numbered or (tags == 0 and len(names) > 1))] = "tokens"
        return names


def fits(file: TextFile, dialect: Dialect) -> bool:
    """Say whether a file without one of the usual suffixes has a word on each line."""
    fields = _Fields.of(file)
    has_words = sum(" " not in word for word in fields.columns[0]) >= _NEARLY_ALL * len(fields.columns[0])
    if not (fields.is_regular and has_words):
        return False
    has_entities = any("-" in tag for number in fields.entity_columns for tag in fields.columns[number])
    is_asked = bool(dialect.tagged) and (fields.separator == "\t" or not dialect.new)
    return is_asked or (fields.is_conll_u and "1" in fields.columns[0][1:]) or has_entities


def table(file: TextFile, dialect: Dialect) -> Table:
    return Table(file.name, partial(_records, file, _Fields.of(file), dialect), notes=file.notes)


def _records(file: TextFile, fields: _Fields, dialect: Dialect) -> Iterator[Record]:
    names = fields.names
    # A task may have been set up for files of another format, whose columns have other names.
    renamed = {
        own: name for own, name in zip(("tokens", "tags"), dialect.tagged, strict=False) if name not in names
    }
    for sentence in _sentences(file.lines(), fields.separator, len(names)):
        if faulty := [(number, row) for number, row in sentence if len(row) != len(names)]:
            number, row = faulty[0]
            fault = f"expected {len(names)} fields, a word and its tags, and found {len(row)}. Fix the line."
            yield Record(f"{file.name}, line {number}", {}, fault)
        # CoNLL-U has further lines for contractions, as 1-2, and for words that are left out, as 1.1.
        elif rows := [row for _, row in sentence if not fields.is_conll_u or row[0].isdecimal()]:
            columns = zip(names, zip(*rows, strict=True), strict=True)
            values = {renamed.get(name, name): [*column] for name, column in columns}
            yield Record(f"{file.name}, line {sentence[0][0]}", values)


def _sentences(lines: Iterable[str], separator: str, width: int) -> Iterator[list[tuple[int, list[str]]]]:
    """Yield each sentence's lines with their numbers, less the comments before it. A word may be a `#`."""
    for is_gap, block in groupby(enumerate(lines, start=1), lambda pair: _is_gap(*pair)):
        for number, line in () if is_gap else block:
            if not line.startswith("#") or (" = " not in line and len(_split(line, separator)) == width):
                yield [(own, _split(text, separator)) for own, text in chain([(number, line)], block)]


def _is_gap(number: int, line: str) -> bool:
    is_header = number == 1 and bool(_HEADER.fullmatch(line.strip()))
    return is_header or not line.strip() or line.startswith("-DOCSTART-")


def _split(line: str, separator: str) -> list[str]:
    fields = [field.strip(" ") for field in line.rstrip(" \t\r\n").split(separator)]
    return fields if separator == "\t" else [*filter(None, fields)]
