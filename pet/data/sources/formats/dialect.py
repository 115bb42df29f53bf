"""What is known of a file before it is read. All that is None here is inferred."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from pet.config.task import TaskConfig, column_names
from pet.errors import UserError


@dataclass(frozen=True)
class Dialect:
    encoding: str | None = None
    delimiter: str | None = None
    sheet: str | None = None
    header: Sequence[str] | None = None  # The columns, should the file have no line that names them.
    expected: Sequence[str] = ()  # Names by which to know that line.
    # In plain text without such a line, what each tab-separated part of a line is. Empty if it needs one.
    plain: Sequence[str] = ()
    # Where the model writes, a further tab may be in either text, and an answer is known by its line.
    generates: bool = False
    new: bool = False  # Whether these are rows to predict for.
    # One key serves all of a task's files. It must fit the first, and a second may have been saved otherwise.
    is_second: bool = False

    def __post_init__(self) -> None:
        try:
            "a".encode(self.encoding or "utf-8")
        except (LookupError, ValueError):
            raise UserError(
                f"There is no encoding '{self.encoding}'. Set task.encoding to one such as utf-8 or cp1252."
            ) from None
        if (mark := self.delimiter_mark) and (len(mark) > 1 or mark in '"\r\n'):
            raise UserError(f"task.delimiter must be one character other than a quote, or tab, not '{mark}'.")

    @property
    def delimiter_mark(self) -> str | None:
        return "\t" if self.delimiter in ("tab", "\\t") else self.delimiter

    @classmethod
    def of(cls, task: TaskConfig, plain: Sequence[str] = ()) -> Self:
        expected = [name for key in (task.text, task.text_pair, task.label) for name in column_names(key)]
        return cls(
            task.encoding, task.delimiter, task.sheet, task.source.header, expected, plain, bool(plain)
        )
