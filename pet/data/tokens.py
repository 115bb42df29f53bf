"""Tokenized rows: named arrays with a value for each token or for each row, and their Arrow files."""

from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate, chain, pairwise
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from pet.errors import UserError

Encoding = dict[str, list[Any]]
"""Each column of an encoding gives each row a number, or a list with a number for each token.

Only `input_ids` is required. pet also reads these, and passes any others on to the batch:

- `token_type_ids` goes to the model.
- `is_target` marks the tokens that have a label. The loss is then a mean over those, and not over rows.
- `starts_sequence` marks where a row's second and later sequences begin, as in multiple choice.
- `truncated` says whether the row has lost tokens.
"""

Arrays = dict[str, NDArray[Any]]


class RowSize(NamedTuple):
    sequences: list[int]  # These are the lengths of the row's sequences.
    labels: int  # This counts its target tokens, and is 1 where the whole row has one label.


class TokenChunk(NamedTuple):
    """A chunk holds some rows, with the tokens of row i at `offsets[i]:offsets[i + 1]`."""

    per_token: Arrays
    per_row: Arrays
    offsets: NDArray[np.int64]

    @classmethod
    def of(cls, encoding: Encoding) -> Self:
        lengths = [*map(len, encoding["input_ids"])]
        chunk = cls({}, {}, np.cumsum([0, *lengths]))
        columns: Encoding = {"truncated": [False] * len(lengths)}
        for name, column in (columns | encoding).items():
            per_token = hasattr(column[0], "__len__")
            if len(column) != len(lengths) or (per_token and [*map(len, column)] != lengths):
                raise UserError(f"The task's `encode` gave '{name}' another length than 'input_ids'. Fix it.")
            values = np.array([*chain.from_iterable(column)] if per_token else column)
            dtype = {"b": "int8", "f": "float32"}.get(values.dtype.kind, "int32")
            (chunk.per_token if per_token else chunk.per_row)[name] = values.astype(dtype)
        return chunk


class Tokens:
    """This gives access to the rows of several chunks by their position."""

    def __init__(self, chunks: Sequence[TokenChunk]) -> None:
        self._chunks = chunks
        self._first_rows = [*accumulate((len(chunk.offsets) - 1 for chunk in chunks), initial=0)]
        self.lengths = np.concatenate([np.diff(chunk.offsets) for chunk in chunks])
        self.per_row = {name: np.concatenate([c.per_row[name] for c in chunks]) for name in chunks[0].per_row}
        self.truncated = int(self.per_row.pop("truncated").sum())
        self.has_targets = "is_target" in chunks[0].per_token

    @classmethod
    def of(cls, encoding: Encoding) -> Self:
        return cls([TokenChunk.of(encoding)])

    def row(self, position: int) -> Arrays:
        """Return views of the row's per-token arrays."""
        number = bisect_right(self._first_rows, position) - 1
        chunk, place = self._chunks[number], position - self._first_rows[number]
        start, end = chunk.offsets[place : place + 2]
        return {name: values[start:end] for name, values in chunk.per_token.items()}

    def column(self, name: str) -> NDArray[Any]:
        """Return a per-token array of all rows, end to end."""
        return np.concatenate([chunk.per_token[name] for chunk in self._chunks])

    def size_of(self, position: int) -> RowSize:
        row = self.row(position)
        later = np.flatnonzero(row["starts_sequence"]).tolist() if "starts_sequence" in row else []
        lengths = [end - start for start, end in pairwise([0, *later, len(row["input_ids"])])]
        return RowSize(lengths, int(np.count_nonzero(row["is_target"])) if self.has_targets else 1)

    def count_labels(self) -> int:
        return int(np.count_nonzero(self.column("is_target"))) if self.has_targets else len(self.lengths)


def as_columns(rows: Sequence[Mapping[str, Any]]) -> Encoding:
    """Turn one dict for each row into one list for each name."""
    return {name: [row[name] for row in rows] for name in rows[0]}


def write_tokens(path: Path, chunks: Iterable[TokenChunk]) -> None:
    import pyarrow as pa

    def as_batch(chunk: TokenChunk) -> Any:
        lists = {name: pa.LargeListArray.from_arrays(chunk.offsets, v) for name, v in chunk.per_token.items()}
        return pa.record_batch(lists | chunk.per_row)

    first = next(batches := map(as_batch, chunks))
    with path.open("wb") as file, pa.ipc.new_file(file, first.schema) as writer:
        for batch in chain([first], batches):
            writer.write_batch(batch)


def read_tokens(path: Path) -> Tokens:
    """Map the file into memory. The arrays are views of it."""
    import pyarrow as pa

    chunks = []
    with pa.memory_map(str(path)) as file:
        for batch in pa.ipc.open_file(file).read_all().to_batches():
            chunks.append(chunk := TokenChunk({}, {}, batch["input_ids"].offsets.to_numpy()))
            for name, column in zip(batch.column_names, batch.columns, strict=True):
                if pa.types.is_large_list(column.type):
                    chunk.per_token[name] = column.values.to_numpy()
                else:
                    chunk.per_row[name] = column.to_numpy()
    return Tokens(chunks)
