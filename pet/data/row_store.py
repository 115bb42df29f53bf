"""Rows in Arrow, memory-mapped from a temporary file, so that a large data set takes little memory."""

import mmap
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby, islice
from tempfile import TemporaryFile, gettempdir
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from pet.data.rows import Row
from pet.errors import PetError, UserError
from pet.system.files import fingerprint

_ROWS_PER_BATCH = 1024

# Arrow's own allocator would keep the memory that reading the rows frees. Arrow reads this at its import.
os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")


@dataclass(frozen=True, eq=False)
class Rows(Sequence[Row]):
    """This is a view of stored rows. Each record batch has the schema that its own rows show."""

    _file: mmap.mmap
    _batches: list[Any]
    _places: NDArray[np.int64]
    _indexes: NDArray[np.int64]

    @classmethod
    def of(cls, rows: Iterable[Row]) -> Self:
        import pyarrow as pa

        remaining, schemas, indexes = iter(rows), [], []
        with _temporary_file_errors():
            file = TemporaryFile()  # noqa: SIM115
        with file:
            while some := [*islice(remaining, _ROWS_PER_BATCH)]:
                inputs, labels, groups, own_indexes = zip(*some, strict=True)
                try:
                    batch = pa.record_batch({"inputs": inputs, "label": labels, "group": groups})
                except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
                    raise UserError(
                        f"The task must give all rows values of the same types ({error})."
                    ) from error
                with _temporary_file_errors():
                    file.write(batch.serialize())
                schemas.append(batch.schema)
                indexes += own_indexes
            with _temporary_file_errors():
                file.write(bytes(8))  # This marks the end of the messages.
                file.flush()
                mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        batches = [*map(pa.ipc.read_record_batch, pa.MessageReader.open_stream(mapped), schemas)]
        return cls(mapped, batches, np.arange(len(indexes)), np.array(indexes))

    def take(self, positions: Any) -> Self:
        """Return the rows at these positions, which keep their indexes."""
        return replace(self, _places=self._places[positions], _indexes=self._indexes[positions])

    def where(self, chosen: NDArray[np.bool_]) -> Self:
        """Return the chosen rows as a split of their own, numbered from 0."""
        return self.take(chosen).renumbered()

    def renumbered(self) -> Self:
        return replace(self, _indexes=np.arange(len(self)))

    @property
    def labels(self) -> list[Any]:
        return [tuple(label) if isinstance(label, list) else label for label in self._column("label")]

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint(map(Row.content, self))

    @property
    def cache_key(self) -> str:
        return self.fingerprint

    def _column(self, name: str) -> Iterator[Any]:
        for number, places in groupby(self._places.tolist(), lambda place: place // _ROWS_PER_BATCH):
            yield from self._batches[number][name].take([p % _ROWS_PER_BATCH for p in places]).to_pylist()
            self._file.madvise(mmap.MADV_DONTNEED)  # This keeps the pages from staying resident.

    def __iter__(self) -> Iterator[Row]:
        columns = *map(self._column, ("inputs", "label", "group")), self._indexes.tolist()
        for inputs, label, group, index in zip(*columns, strict=True):
            given = {name: value for name, value in inputs.items() if value is not None}
            yield Row(given, tuple(label) if isinstance(label, list) else label, group, index)

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, position: Any) -> Any:
        return [*self.take(position)] if isinstance(position, slice) else next(iter(self.take([position])))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)


@contextmanager
def _temporary_file_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        hint = "Set TMPDIR to a folder with room."
        raise PetError(f"Can't keep the rows in {gettempdir()}: {error.strerror}. {hint}") from error
