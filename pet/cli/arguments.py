"""The arguments and input handling that the commands for finished runs share."""

import argparse
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import fields, replace
from pathlib import Path
from typing import NoReturn

from pet.data.cells import find_column, flat
from pet.data.rows import Row
from pet.data.sources.tables import Record, Table
from pet.data.spelling import quoted
from pet.errors import UserError
from pet.shipping.decisions import Decisions
from pet.shipping.inputs import dialect_for, new_rows, parallel_table, table_in
from pet.shipping.opening import OpenedRun, open_run
from pet.system.logs import log
from pet.tasks import Task

DEFAULT_FOLDER = "multirun"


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
        self.add_argument("--trust-remote-code", action="store_true", help="run the backbone's Python files")
        if device:
            self.add_argument("--device", choices=["auto", "cpu", "gpu", "mps"], default="auto")

    def add_sampling(self) -> None:
        self.add_argument("--temperature", type=float, metavar="T", help="sample text at this temperature")
        self.add_argument(
            "--top-p", type=float, metavar="P", help="sample from the likeliest share of tokens"
        )
        self.add_argument("--seed", type=int, metavar="N", help="the seed for sampling; 0 by default")


class RowsParser(RunParser):
    def __init__(self, command: str, description: str | None) -> None:
        super().__init__(command, description)
        self.add_argument("--task", metavar="NAME", help="which task of a multi-task run")
        for name, what in (("text", "text"), ("text-pair", "second text")):
            about = f"the column with the {what}, if it has another name than in training"
            self.add_argument(f"--{name}", metavar="COLUMN", help=about)
        self.add_argument("--skip-invalid", action="store_true", help="skip the rows that can't be used")
        for name, what in (("encoding", "a text"), ("delimiter", "a CSV"), ("sheet", "an xlsx")):
            self.add_argument(f"--{name}", help=f"the {name} of {what} file; inferred by default")
        for name in ("beams", "max-new-tokens"):
            self.add_argument(f"--{name}", type=int, metavar="N", help="for generation; the run's by default")


def folder_of_runs(name: str | None = None) -> Path:
    if not (root := Path(name or DEFAULT_FOLDER).expanduser()).is_dir():
        raise UserError(f"There is no folder {root}. Name a study, such as multirun/default.")
    return root


def opened(parsed: argparse.Namespace) -> OpenedRun:
    run = open_run(parsed.run, parsed.model, parsed.config_dir, parsed.trust_remote_code)
    run.search_with(getattr(parsed, "beams", None), getattr(parsed, "max_new_tokens", None))
    return run


def decisions_of(parsed: argparse.Namespace) -> Decisions:
    return Decisions(**{field.name: getattr(parsed, field.name, None) for field in fields(Decisions)})


@contextmanager
def rows_in(
    parsed: argparse.Namespace, task: Task, need_labels: bool
) -> Iterator[tuple[Iterator[tuple[Record, Row | None]], list[str]]]:
    """Yield the file's rows and columns. It is read through first, to find a bad line before any work."""
    if parsed.text_pair and not task.config.text_pair:
        raise UserError("--text-pair names a second text, and the run's rows have only one. Drop it.")
    named = {key: name for key in ("text", "text_pair") if (name := getattr(parsed, key))}
    task.config = replace(task.config, **named)
    dialect = dialect_for(task, need_labels)
    dialect = replace(dialect, encoding=parsed.encoding, delimiter=parsed.delimiter, sheet=parsed.sheet)
    file, labels = parsed.file, getattr(parsed, "labels", None)
    with nullcontext(parallel_table(file, labels, dialect)) if labels else table_in(file, dialect) as table:
        columns = [] if table.once else _check(table, task, need_labels, parsed.skip_invalid)
        yield _having(named, new_rows(table, task, need_labels, parsed.skip_invalid)), columns


def _having(
    named: Mapping[str, str], rows: Iterator[tuple[Record, Row | None]]
) -> Iterator[tuple[Record, Row | None]]:
    """Refuse rows that lack a column which a flag names, and were read from `text` in its place."""
    for record, row in rows:
        columns = tuple(flat(record.values))
        for key, name in named.items() if row else []:
            if not find_column(name, columns):
                flag = f"--{key.replace('_', '-')}"
                raise UserError(
                    f"{record.where}: there is no column '{name}'. {flag} can name {quoted(columns)}."
                )
        yield record, row


def _check(table: Table, task: Task, need_labels: bool, skip_invalid: bool) -> list[str]:
    columns: dict[str, None] = {}
    records = usable = 0
    try:
        for record, row in new_rows(table, task, need_labels, skip_invalid, warn=False):
            columns |= dict.fromkeys(record.values)
            records, usable = records + 1, usable + (row is not None)
    except UserError as error:
        hint = " --skip-invalid goes on past such rows." if records and not skip_invalid else ""
        raise UserError(f"{error}{hint}") from None
    if records and not usable:  # No row is usable, so report the first row's error after all.
        return _check(table, task, need_labels, skip_invalid=False)
    if not records:
        log.warning(f"{table.name} has no rows.")
    return list(columns)
