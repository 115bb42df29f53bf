"""CSV and TSV files, and plain text with a row on each line."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any

from pet.data.sources.formats import grid
from pet.data.sources.formats.dialect import Dialect
from pet.data.sources.formats.text import TOO_LONG, TextFile
from pet.data.sources.tables import MOST_CHARACTERS, MOST_CLASSES, Record, Table
from pet.data.spelling import column_key
from pet.errors import UserError

_DELIMITERS = [",", ";", "\t", "|"]
_HALF_QUOTED = re.compile(r'^[^"]*([,;\t|]"[^"]*|"[,;\t|][^"]*)$')
_HEADER_HINT = "Or name them all, as in task.source.header=[source,target,note]"
_ONE_COLUMN = "\x1f"  # No text holds this delimiter.


def table(file: TextFile, dialect: Dialect, suffix: str) -> Table:
    opening = file.opening()
    expected = {*map(column_key, dialect.expected)}
    may_be_plain = dialect.plain and suffix not in (".csv", ".tsv")
    if may_be_plain and not (dialect.delimiter or dialect.header or _has_header(opening, expected)):
        kept = file.last_line() if dialect.generates and dialect.new else 0
        blanks = 0 if kept else sum(not line.strip() for line in file.lines())
        notes = [f"Blank lines are skipped: {file.name} has {blanks:,}."] if blanks else []
        return Table(file.name, partial(_plain_records, file, dialect, kept), notes=[*file.notes, *notes])

    # Excel declares the delimiter in a first line such as `sep=;`.
    declared = re.fullmatch(r'"?sep=(.)"?\r?', opening[0], re.IGNORECASE) if opening else None
    given = dialect.delimiter_mark
    if given and opening and given not in "".join(opening):
        if not dialect.is_second:
            raise UserError(
                f"{file.name} has no {given!r} in its first lines. Drop or change task.delimiter."
            )
        given = None
    delimiter = given or (declared[1] if declared else _delimiter(file, expected, suffix))
    # A completion's leading space is part of it, unless the header has spaces after its delimiters too.
    first = "".join(opening[:1])
    is_verbatim = (dialect.generates or "completion" in first.lower()) and f"{delimiter} " not in first
    lines = partial(_quoted_lines, file, delimiter, is_verbatim)
    hint = f"Put quotes around a text with '{delimiter}' in it, or set task.delimiter."
    if delimiter == "\t":
        lines, hint = lines if _has_quoting(file) else partial(_bare_lines, file), grid.FIX_THE_LINE
    return grid.table(file.name, lambda: islice(lines(), bool(declared), None), dialect, file.notes, hint)


def glue_table(file: TextFile, header: Sequence[str] | None) -> Table:
    """Read GLUE's TSV, in which a quote is an ordinary character and only tabs and line ends separate."""
    return Table(file.name, lambda: grid.records(_bare_lines(file), Dialect(header=header), exact=True))


def _has_header(opening: Sequence[str], expected: set[str]) -> bool:
    """Tell a header from plain text. A sentence has a space after each comma, and a header has none."""
    line = "".join(opening[:1]).strip()[:2000]
    names = {column_key(name.strip('"')) for name in re.split("[,;\t|]", line) if not name.startswith(" ")}
    is_list_of_names = re.fullmatch(r"[^\W\d]\w*([,;]\w+)+", line)
    return bool((expected & names and ", " not in line) or is_list_of_names)


def _plain_records(file: TextFile, dialect: Dialect, blanks_until: int) -> Iterator[Record]:
    """Yield a record for each line. A blank line before line `blanks_until` is a row without text."""
    columns = dialect.plain
    fault = f"expected {' and '.join(columns)} with tabs between, or a first line that names the columns."
    if dialect.generates:
        hint = "For labels in a file of their own, add --labels" if dialect.new else _HEADER_HINT
        fault = f"expected two texts with one tab between, or a first line that names the columns. {hint}."
    for number, (where, cells) in enumerate(_bare_lines(file), start=1):
        if "".join(cells).strip():
            # The first column takes any further tabs.
            cut = max(1, len(cells) - len(columns) + 1)
            values = dict(zip(columns, ["\t".join(cells[:cut]), *cells[cut:]], strict=False))
            is_unclear = dialect.generates and len(cells) > len(columns) > 1
            yield Record(where, values, fault if is_unclear or len(values) < len(columns) else None)
        elif number < blanks_until:
            yield Record(where, {}, "the line is blank. Give it a text, or remove it.")


def _bare_lines(file: TextFile) -> Iterator[grid.Line]:
    for number, line in enumerate(file.lines(), start=1):
        yield f"{file.name}, line {number}", line.rstrip("\r\n").split("\t")


def _quoted_lines(file: TextFile, delimiter: str, is_verbatim: bool = False) -> Iterator[grid.Line]:
    reader, start = _reader(file.lines(), delimiter, is_verbatim=is_verbatim), 1
    seen: set[str] = set()
    try:
        for cells in reader:
            seen.update(cell for cell in cells if 0 < len(cell) < 50 and len(seen) < MOST_CLASSES)
            if reader.line_num > start and delimiter != "\t" and _swallows_rows(cells, delimiter, seen):
                raise UserError(
                    f"{file.name}, line {start}: a quote opens here and closes on line {reader.line_num}, "
                    'and the lines between look like rows. Remove it, or quote the text and write it as "".'
                )
            yield f"{file.name}, line {start}", cells
            start = reader.line_num + 1
    except csv.Error as error:
        fault = 'a quote is not closed where its field ends. Inside a quoted text, write each quote as "".'
        if "field limit" in str(error):
            fault = TOO_LONG if reader.line_num == start else f"a quote is not closed, or {TOO_LONG}"
        elif "new-line" in str(error):
            fault = "a text has a line break, and no quotes around it. Add them."
        raise UserError(f"{file.name}, line {start}: {fault}") from None


def _swallows_rows(cells: Sequence[str], delimiter: str, seen: set[str]) -> bool:
    """Return whether most lines inside a record are as wide as it is, and share a cell with other rows."""
    *lines, _ = (line.split(delimiter) for line in delimiter.join(cells).splitlines() or [""])
    return 2 * sum(len(line) == len(cells) > 1 and not seen.isdisjoint(line) for line in lines) > len(lines)


def _reader(lines: Iterable[str], delimiter: str, strict: bool = True, is_verbatim: bool = False) -> Any:
    csv.field_size_limit(max(csv.field_size_limit(), MOST_CHARACTERS))
    skips_spaces = delimiter != " " and not is_verbatim
    return csv.reader(lines, delimiter=delimiter, strict=strict, skipinitialspace=skips_spaces)


def _has_quoting(file: TextFile) -> bool:
    """Return whether a TSV file quotes its fields, as spreadsheets do and most scripts don't."""
    widths = Counter(len(cells) for _, cells in _bare_lines(file) if len(cells) > 1 or cells[0].strip())
    try:
        rows = sum(1 for _, cells in _quoted_lines(file, "\t") if len(cells) > 1 or "".join(cells).strip())
    except UserError:
        return False
    # If every line is a whole row as it stands, quotes that would join lines are not meant to.
    return rows == widths.total() or len(widths) > 1


def _delimiter(file: TextFile, expected: set[str], suffix: str) -> str:
    """Find the delimiter that shows the expected columns, and makes most rows as wide as the header."""
    lines = list(islice(file.lines(), 5 * grid.SAMPLE_ROWS))
    merits = {}
    for delimiter in [*_DELIMITERS, _ONE_COLUMN]:
        if not (rows := _sample(lines, delimiter)):
            continue
        header, *body = rows[grid.header_place(rows, [*expected]) :]
        keys = {column_key(cell[:200]) for cell in header}
        named = len(keys & expected) or len(keys & grid.COMMON_NAMES) * (len(header) > 1)
        # A wrong delimiter cuts quoted texts in two, and leaves a quote in each half.
        fitting = 1 + sum(len(row) == len(header) and not any(map(_HALF_QUOTED.search, row)) for row in body)
        if named or len(header) > 1:
            share = fitting / (1 + len(body))
            # Splitting a header that holds one name would only cut the texts below it.
            merits[delimiter] = (named, len(header) > 1 or delimiter == _ONE_COLUMN, share > 0.5, fitting)
    if not merits:
        return "\t" if suffix == ".tsv" else _ONE_COLUMN
    best, *ties = [delimiter for delimiter in merits if merits[delimiter] == max(merits.values())]
    if suffix == ".tsv" and "\t" in [best, *ties]:
        return "\t"
    if ties:
        raise UserError(
            f"{file.name} can be read with {best!r} or with {ties[0]!r} between its columns. "
            "Say which with task.delimiter (--delimiter to predict)."
        )
    return best


def _sample(lines: Sequence[str], delimiter: str) -> list[list[str]]:
    """Parse the first rows leniently, because a fault in the file says nothing about its delimiter."""
    rows: list[list[str]] = []
    with suppress(csv.Error):
        rows.extend(_reader(lines, delimiter, strict=False))
    return [row for row in rows if "".join(row).strip()][: grid.SAMPLE_ROWS]
