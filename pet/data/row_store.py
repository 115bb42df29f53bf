"""Rows whose texts lie in a temporary file, so that a large data set takes little memory."""

from __future__ import annotations

import json
import weakref
from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from tempfile import SpooledTemporaryFile, gettempdir
from typing import Any, Self, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pet.data.rows import Row
from pet.errors import PetError
from pet.system.files import fingerprint

_BYTES_IN_MEMORY = 2**23


class _Shelf:
    def __init__(self) -> None:
        self._file = SpooledTemporaryFile(_BYTES_IN_MEMORY)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._offsets = array("q", [0])
        self.labels: list[Any] = []  # A label that is a text lies with the others, and is empty here.

    def add(self, row: Row) -> None:
        is_text = isinstance(row.label, str)
        try:
            fields = [*row[1:3], *row[4:], *[row.label] * is_text]
            size = self._file.write(json.dumps(fields, ensure_ascii=False).encode())
        except OSError as error:
            raise PetError(
                f"Can't keep the rows in {gettempdir()}: {error.strerror}. Set TMPDIR to a folder with room."
            ) from error
        self._offsets.append(self._offsets[-1] + size)
        self.labels.append("" if is_text else row.label)

    def read(self, place: int, index: int) -> Row:
        self._file.seek(self._offsets[place])
        text, pair, choices, spans, group, *own = json.loads(
            self._file.read(self._offsets[place + 1] - self._offsets[place])
        )
        label = own[0] if own else self.labels[place]
        return Row(index, text, pair, label, tuple(choices), tuple(map(tuple, spans)), group)


@dataclass(frozen=True, eq=False)
class Rows(Sequence[Row]):
    _shelf: _Shelf
    _places: NDArray[np.int64]
    _indexes: NDArray[np.int64]

    @classmethod
    def of(cls, rows: Iterable[Row]) -> Self:
        shelf, indexes = _Shelf(), array("q")
        for row in rows:
            shelf.add(row)
            indexes.append(row.index)
        return cls(shelf, np.arange(len(indexes)), np.array(indexes))

    def take(self, positions: ArrayLike) -> Self:
        """The rows at these positions, which keep their indexes."""
        return replace(self, _places=self._places.take(positions), _indexes=self._indexes.take(positions))  # type: ignore[arg-type]

    def where(self, chosen: NDArray[np.bool_]) -> Self:
        """The chosen rows as a split of their own, numbered from 0."""
        return self.take(np.flatnonzero(chosen)).renumbered()

    @property
    def labels(self) -> list[Any]:
        labels = self._shelf.labels
        return [self._shelf.read(n, 0).label if labels[n] == "" else labels[n] for n in self._places.tolist()]

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint(map(Row.content, self))

    def renumbered(self) -> Self:
        return replace(self, _indexes=np.arange(len(self)))

    def __len__(self) -> int:
        return len(self._places)

    @overload
    def __getitem__(self, position: int) -> Row: ...

    @overload
    def __getitem__(self, position: slice) -> list[Row]: ...

    def __getitem__(self, position: int | slice) -> Row | list[Row]:
        if isinstance(position, slice):
            return [self[each] for each in range(len(self))[position]]
        return self._shelf.read(int(self._places[position]), int(self._indexes[position]))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)
