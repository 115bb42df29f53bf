"""What is known of a file before it is read. Fields that are None are inferred."""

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
    header: Sequence[str] | None = None  # These name the columns if the file has no header.
    expected: Sequence[str] = ()  # A header is recognised by these names.
    # These name the tab-separated parts of a line of plain text. If there are none, a header is required.
    plain: Sequence[str] = ()
    # In a generative task, an extra tab may belong to either text, and outputs are matched to inputs by line.
    generates: bool = False
    new: bool = False  # These are rows to predict for.
    # One setting serves all of a task's files. It must fit the first, but later ones may be saved otherwise.
    is_second: bool = False
    tagged: Sequence[str] = ()  # If the task is known to tag words, these name its two columns.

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
        known = task.encoding, task.delimiter, task.sheet, task.source.header, expected, plain
        return cls(*known, generates=bool(plain), tagged=tagged_columns(task))


def tagged_columns(task: TaskConfig) -> list[str]:
    is_tagged = task.kind == "token_classification"
    return [str(task.text or "tokens"), str(task.label or "tags")] if is_tagged else []
