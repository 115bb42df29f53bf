"""Reading files into tables of records, with one module for each format."""

import re
from functools import partial
from pathlib import Path

from pet.data.sources.formats import aspects, conll, delimited, facts, json_text, parquet, workbook
from pet.data.sources.formats.dialect import Dialect
from pet.data.sources.formats.text import TextFile, first_bytes
from pet.data.sources.tables import Table
from pet.errors import UserError

__all__ = ["FORMATS", "SUFFIXES", "Dialect", "open_table", "suffix_of"]

FORMATS = "CSV, TSV, JSON, JSON Lines, Parquet or xlsx"
SUFFIXES = (
    ".csv",
    ".tsv",
    ".json",
    ".jsonl",
    ".ndjson",
    ".parquet",
    ".xlsx",
    ".seg",
    ".raw",
    ".txt",
    *conll.SUFFIXES,
)

_OTHER_FORMATS = {b"\xd0\xcf\x11\xe0": "an old or password-protected Office file", b"%PDF-": "a PDF"}


def open_table(path: Path, dialect: Dialect, name: str | None = None) -> Table:
    """Open a file in the format that its contents show, since suffixes mislead. Messages call it `name`."""
    name, suffix = name or str(path), suffix_of(path)
    start = first_bytes(path, name)
    if start.startswith(b"PAR1") or suffix == ".parquet":
        return parquet.table(path, name)
    if workbook.is_workbook(start):
        return workbook.table(path, name, dialect)
    for signature, what in _OTHER_FORMATS.items():
        if start.startswith(signature):
            raise UserError(f"{name} is {what}. Save it as {FORMATS}.")

    file = TextFile.open(path, name, dialect.encoding, dialect.is_second)
    opening = file.opening()
    if suffix in conll.SUFFIXES:
        return conll.table(file, dialect)
    if suffix in (".json", ".jsonl", ".ndjson") or re.match(r'\s*(\[\s*)?\{\s*"', "".join(opening)):
        records = partial(json_text.records, file)
    elif opening and all(line.startswith("__label__") for line in opening) and not dialect.generates:
        raise UserError(
            f"{name} is in fastText's format, with __label__ before each text. Save it as {FORMATS}, "
            "and name the columns in task.text and task.label if they are not text and label."
        )
    elif facts.fits(opening, dialect):
        return facts.table(file)
    elif aspects.fits(opening):
        records = partial(aspects.records, file)
    elif not dialect.generates and conll.fits(file, dialect):
        return conll.table(file, dialect)
    else:
        return delimited.table(file, dialect, suffix)
    return Table(name, records, notes=file.notes)


def suffix_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix
