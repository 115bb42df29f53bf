"""Batches: the tokens of some rows, end to end."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, chain, pairwise, starmap
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from pet.data.rows import Row
from pet.data.tokens import NEXT_SEQUENCE, TARGET, Tokens

T = TypeVar("T")


@dataclass(frozen=True)
class Batch:
    """The model sees sequences. A row is one of them, or a source and its target, or one for each choice."""

    ids: Tensor  # [tokens]
    types: Tensor  # [tokens]
    marks: Tensor  # [tokens]; as in `Tokens`
    lengths: list[int]  # [sequences]; on the host, so that reading them never waits for the device
    counts: list[int]  # [rows]; how many sequences each has
    labels: Tensor | None  # [rows, ...]; None where they are hidden, or are texts and so among the tokens
    part: int = 0  # Which of the run's tasks the rows are of.
    targets: Sequence[int] = ()  # [rows]; where the model writes, how many tokens of each have a label

    @property
    def target_places(self) -> Tensor:
        """[targets]"""
        return torch.nonzero_static(self.marks & TARGET, size=sum(self.targets))[:, 0]

    def split(self, sizes: Iterable[int]) -> Iterator["Batch"]:
        """Into parts with so many rows."""
        end = last = 0
        for rows in starmap(slice, pairwise(accumulate(sizes, initial=0))):
            counts = self.counts[rows]
            first, last = last, last + sum(counts)
            start, end = end, end + sum(lengths := self.lengths[first:last])
            ids, types, marks = (flat[start:end] for flat in (self.ids, self.types, self.marks))
            labels = None if self.labels is None else self.labels[rows]
            yield Batch(ids, types, marks, lengths, counts, labels, self.part, self.targets[rows])


@dataclass(frozen=True)
class Examples:
    """The rows of one split, with their tokens."""

    rows: Sequence[Row]
    tokens: Tokens
    part: int = 0

    def __len__(self) -> int:
        return len(self.rows)

    def batch(self, positions: Sequence[int], device: torch.device) -> Batch:
        tokens = self.tokens
        spans = [slice(tokens.offsets[i], tokens.offsets[i + 1]) for i in positions]
        flat = np.stack(
            [
                np.concatenate([array[span] for span in spans])
                for array in (tokens.ids, tokens.types, tokens.marks)
            ],
            dtype=np.int64,
        )
        firsts = np.cumsum([0, *(span.stop - span.start for span in spans)])
        starts = np.union1d(firsts, np.flatnonzero(flat[2] & NEXT_SEQUENCE))
        ids, types, marks = upload(torch.from_numpy(flat), device)
        labels = [self.rows[i].label for i in positions]
        are_numbers = not any(label is None or isinstance(label, str) for label in labels)
        return Batch(
            ids=ids,
            types=types,
            marks=marks,
            lengths=np.diff(starts).tolist(),
            counts=np.diff(starts.searchsorted(firsts)).tolist(),
            labels=upload(label_tensor(labels), device) if are_numbers else None,
            part=self.part,
            targets=np.diff(np.flatnonzero(flat[2] & TARGET).searchsorted(firsts)).tolist(),
        )


def label_tensor(labels: Sequence[Any]) -> Tensor:
    """Labels that are tuples of classes are filled up with -1."""
    if isinstance(labels[0], tuple):
        width = max(1, *map(len, labels))
        labels = [(*label, *[-1] * (width - len(label))) for label in labels]
    return torch.tensor(labels)


def prefetched(batches: Iterable[Batch]) -> Iterator[Batch]:
    """When one is given out, the next is on its way to the device."""
    return (batch for batch, _ in pairwise(chain(batches, [None])) if batch)


def upload(tensor: Tensor, device: torch.device) -> Tensor:
    """From pinned memory, because any other copy makes the host wait until a GPU has caught up."""
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)  # MPS might read the host's memory after that has been freed.


def chunks(items: Sequence[T], size: int) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))


def batches_by_length(lengths: Sequence[int], tokens: int) -> Iterator[list[int]]:
    """Positions from the shortest row to the longest, in batches of at most so many tokens when padded."""
    batch: list[int] = []
    for position in sorted(range(len(lengths)), key=lengths.__getitem__):
        if batch and (len(batch) + 1) * lengths[position] > tokens:
            yield batch
            batch = []
        batch.append(position)
    yield batch
