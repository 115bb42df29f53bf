"""Batches: the tokens of some rows, end to end."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate, chain, pairwise, starmap
from typing import Any, Self, TypeVar

import numpy as np
import torch
from torch import Tensor

from pet.data.layout import Layout, Read, upload
from pet.data.row_store import Rows
from pet.data.rows import Row
from pet.data.tokens import Arrays, Tokens

T = TypeVar("T")


@dataclass(frozen=True)
class Batch:
    """A batch holds sequences. A row is one, or a source and its target, or one for each choice."""

    per_token: Mapping[str, Tensor]  # Each is [tokens], under the name that the task's `encode` gave it.
    lengths: list[int]  # These are the sequences' lengths, on the host, so that reading them never waits.
    counts: list[int]  # This is each row's number of sequences.
    per_row: Mapping[str, Tensor] = field(default_factory=dict)  # Each is [rows, ...].
    targets: Sequence[int] = ()  # If there are target tokens, this is each row's number of them.
    task_index: int = 0

    @property
    def ids(self) -> Tensor:
        return self.per_token["input_ids"]

    @property
    def types(self) -> Tensor:
        return self.per_token["token_type_ids"] if "token_type_ids" in self.per_token else 0 * self.ids

    @property
    def target_places(self) -> Tensor:
        return torch.nonzero_static(self.per_token["is_target"], size=sum(self.targets))[:, 0]

    @cached_property
    def layout(self) -> Layout:
        return Layout(self.lengths, self.ids.device)

    def read_targets(self, shift: int = 0) -> Read:
        """Select the target tokens, or with a shift of -1 the token before each."""
        return Read(self.target_places + shift, Layout(self.targets, self.ids.device))

    def select(self, tokens: Tensor | slice, lengths: list[int]) -> Self:
        """Return the batch with only these tokens, which form sequences of these lengths."""
        per_token = {name: values[tokens] for name, values in self.per_token.items()}
        return replace(self, per_token=per_token, lengths=lengths)

    def split(self, sizes: Iterable[int]) -> Iterator[Self]:
        """Yield consecutive parts with so many rows."""
        end = last = 0
        for rows in starmap(slice, pairwise(accumulate(sizes, initial=0))):
            first, last = last, last + sum(counts := self.counts[rows])
            start, end = end, end + sum(lengths := self.lengths[first:last])
            per_row = {name: values[rows] for name, values in self.per_row.items()}
            part = self.select(slice(start, end), lengths)
            yield replace(part, counts=counts, per_row=per_row, targets=self.targets[rows])


@dataclass(frozen=True)
class Examples:
    """Examples are the rows of one split with their tokens, from which batches are made."""

    rows: Sequence[Row]
    tokens: Tokens
    task_index: int = 0

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def cache_key(self) -> Any:
        return self.rows  # The tokens follow from these, the task and the tokenizer.

    @cached_property
    def _labels(self) -> list[Any] | None:
        """Return the rows' labels, unless they are hidden or are among the tokens."""
        if self.tokens.has_targets:
            return None
        labels = self.rows.labels if isinstance(self.rows, Rows) else [row.label for row in self.rows]
        return None if any(label is None or isinstance(label, str) for label in labels) else labels

    def batch(self, positions: Sequence[int], device: torch.device) -> Batch:
        rows, sizes = [*map(self.tokens.row, positions)], [*map(self.tokens.size_of, positions)]
        per_row = _uploaded(
            {name: values[[*positions]] for name, values in self.tokens.per_row.items()}, device
        )
        if self._labels:
            per_row["labels"] = upload(label_tensor([self._labels[row] for row in positions]), device)
        return Batch(
            per_token=_uploaded(
                {name: np.concatenate([row[name] for row in rows]) for name in rows[0]}, device
            ),
            lengths=[length for size in sizes for length in size.sequences],
            counts=[len(size.sequences) for size in sizes],
            per_row=per_row,
            targets=[size.labels for size in sizes if self.tokens.has_targets],
            task_index=self.task_index,
        )


def _uploaded(arrays: Arrays, device: torch.device) -> dict[str, Tensor]:
    """Move arrays of one length to the device. Those of integers become int64, and travel together."""
    whole = [name for name, values in arrays.items() if values.dtype.kind != "f"]
    tensors = {name: upload(torch.from_numpy(arrays[name]), device) for name in arrays if name not in whole}
    if whole:
        stacked = torch.from_numpy(np.stack([arrays[name] for name in whole], dtype=np.int64))
        tensors |= zip(whole, upload(stacked, device), strict=True)
    return tensors


def label_tensor(labels: Sequence[Any]) -> Tensor:
    """Stack the labels, and pad tuples of classes with -1."""
    if isinstance(labels[0], tuple):
        width = max(1, *map(len, labels))
        labels = [(*label, *[-1] * (width - len(label))) for label in labels]
    return torch.tensor(labels)


def prefetched(batches: Iterable[Batch]) -> Iterator[Batch]:
    """Yield each batch while the next is on its way to the device."""
    return (batch for batch, _ in pairwise(chain(batches, [None])) if batch)


def chunks(items: Sequence[T], size: int) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))


def batches_by_length(lengths: Sequence[int], tokens: int) -> Iterator[list[int]]:
    """Yield positions from the shortest row up, in batches of at most so many tokens when padded."""
    batch: list[int] = []
    for position in sorted(range(len(lengths)), key=lengths.__getitem__):
        if batch and (len(batch) + 1) * lengths[position] > tokens:
            yield batch
            batch = []
        batch.append(position)
    yield batch
