"""Reading JSON Lines and GLUE's TSV files into records."""

import codecs
import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from pet.data.source import Record
from pet.errors import UserError


def read_jsonl(path: Path) -> Iterator[Record]:
    return jsonl_records(_file_lines(path), str(path))


def jsonl_records(lines: Iterable[bytes], source: str) -> Iterator[Record]:
    for where, line in _decoded(lines, source):
        try:
            values = json.loads(line)
        except json.JSONDecodeError as error:
            raise UserError(
                f"{where}: not valid JSON ({error.msg.removesuffix(' at')} at column {error.colno}). "
                "Each line must be one JSON object."
            ) from None
        if not isinstance(values, dict):
            raise UserError(f'{where}: each line must be one JSON object, such as {{"text": "..."}}.')
        yield where, values


def read_tsv(path: Path, header: Sequence[str] | None) -> Iterator[Record]:
    """GLUE's files are not CSV: a quote is an ordinary character, and only tabs and line ends separate.

    `header` names the columns of a file that turns out to have no header line.
    """
    columns: Sequence[str] | None = None
    for where, line in _decoded(_file_lines(path), str(path)):
        fields = line.split("\t")
        if columns is None:
            if header is None or set(fields) & set(header):
                columns = [field.strip() for field in fields]
                continue
            columns = header
        if len(fields) != len(columns):
            raise UserError(
                f"{where}: expected {len(columns)} tab-separated fields ({', '.join(columns)}), "
                f"found {len(fields)}. Mend or remove the line."
            )
        yield where, dict(zip(columns, fields, strict=True))


def _file_lines(path: Path) -> Iterator[bytes]:
    try:
        # Bytes, because text mode would also end a line at a stray carriage return inside a sentence.
        with path.open("rb") as file:
            yield from file
    except OSError as error:
        raise UserError(f"Can't read {path}: {error.strerror}.") from error


def _decoded(lines: Iterable[bytes], source: str) -> Iterator[tuple[str, str]]:
    for number, raw in enumerate(lines, start=1):
        where = f"{source}, line {number}"
        try:
            line = raw.removeprefix(codecs.BOM_UTF8).decode().rstrip("\r\n")
        except UnicodeDecodeError:
            raise UserError(f"{where}: not UTF-8 text. Save the file as UTF-8.") from None
        if line.strip():
            yield where, line
