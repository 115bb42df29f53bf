"""What the commands that use finished runs have in common."""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn

from pet.data.rows import Row
from pet.data.text_files import jsonl_records, read_jsonl
from pet.errors import UserError
from pet.shipping.inputs import new_rows
from pet.shipping.opening import OpenedRun, open_run

_OTHER_FORMATS = (".csv", ".tsv", ".xlsx", ".parquet", ".gz")


class Parser(argparse.ArgumentParser):
    def __init__(self, command: str, description: str | None) -> None:
        super().__init__(prog=f"pet {command}", description=description, allow_abbrev=False)

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message[0].upper()}{message[1:]}. `{self.prog} --help` lists the arguments.")


class RunParser(Parser):
    def __init__(self, command: str, description: str | None, device: bool = True) -> None:
        super().__init__(command, description)
        self.add_argument("run", metavar="RUN", help="a finished run's folder, or its artifact/ alone")
        self.add_argument("--model", help="the backbone's folder or hub name, if it has moved")
        self.add_argument("--config-dir", metavar="DIR", help="the folder with the run's own method or task")
        if device:
            self.add_argument("--device", choices=["auto", "cpu", "gpu"], default="auto")


def opened(parsed: argparse.Namespace) -> OpenedRun:
    return open_run(parsed.run, parsed.model, parsed.config_dir)


def rows_in(file: str, run: OpenedRun, need_labels: bool) -> Iterator[Row]:
    """A regular file is read through once first, so that a bad line is found before any work is done."""
    if file == "-":
        if sys.stdin.isatty():
            raise UserError("There are no rows to read. Name a JSON Lines file, or pipe one in.")
        return new_rows(jsonl_records(sys.stdin.buffer, "standard input"), run.task, need_labels)
    path = Path(file).expanduser()
    require_jsonl(path)
    if not path.exists() or path.is_dir():
        raise UserError(f"There is no file {path}. Name a JSON Lines file, or - for standard input.")
    if path.is_file():
        for _ in new_rows(read_jsonl(path), run.task, need_labels, warn=False):
            pass
    return new_rows(read_jsonl(path), run.task, need_labels)


def require_jsonl(path: Path) -> None:
    if path.suffix.lower() in _OTHER_FORMATS:
        raise UserError(
            f"{path}: this command takes only JSON Lines, with one object per line. Use a .jsonl file."
        )
