"""Batches: which rows each step takes, and their tokens end to end."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, count, pairwise
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from pet.data.rows import Row
from pet.data.tokens import Tokens
from pet.randomness import permutation

T = TypeVar("T")


@dataclass(frozen=True)
class Batch:
    ids: Tensor  # [tokens]
    types: Tensor  # [tokens]
    lengths: list[int]  # On the host, so that reading them never waits for the device.
    labels: Tensor | None  # [rows]

    def split(self, rows: int) -> Iterator["Batch"]:
        end = 0
        for first in range(0, len(self.lengths), rows):
            lengths = self.lengths[first : first + rows]
            start, end = end, end + sum(lengths)
            labels = None if self.labels is None else self.labels[first : first + rows]
            yield Batch(self.ids[start:end], self.types[start:end], lengths, labels)


@dataclass(frozen=True)
class Examples:
    """The rows of one split, with their tokens."""

    rows: Sequence[Row]
    tokens: Tokens

    def __len__(self) -> int:
        return len(self.rows)

    def batch(self, positions: Sequence[int], device: torch.device) -> Batch:
        spans = [slice(self.tokens.offsets[i], self.tokens.offsets[i + 1]) for i in positions]
        ids, types = (
            upload(torch.from_numpy(np.concatenate([array[span] for span in spans], dtype=np.int64)), device)
            for array in (self.tokens.ids, self.tokens.types)
        )
        labels = [self.rows[i].label for i in positions]
        return Batch(
            ids=ids,
            types=types,
            lengths=[int(span.stop - span.start) for span in spans],
            labels=None if None in labels else upload(torch.tensor(labels), device),
        )

    def batches(self, steps: Iterable[Sequence[int]], device: torch.device) -> Iterator[Batch]:
        """Prefetched: when one is given out, the next is on its way to the device."""
        batches = (self.batch(positions, device) for positions in steps)
        return (batch for batch, _ in pairwise(chain(batches, [None])) if batch)


def upload(tensor: Tensor, device: torch.device) -> Tensor:
    """From pinned memory, because any other copy makes the host wait until a GPU has caught up."""
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)


def chunks(items: Sequence[T], size: int) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))


def shuffled_batches(rows: int, batch_size: int, seed: int) -> Iterator[Sequence[int]]:
    """Each step's positions, without end. An epoch takes every row once, so its last batch may be short."""
    for epoch in count():
        order = permutation(rows, seed, "rows", epoch)
        yield from (order[start : start + batch_size].tolist() for start in range(0, rows, batch_size))


def batches_by_length(lengths: Sequence[int], tokens: int) -> Iterator[list[int]]:
    """Positions from the shortest row to the longest, in batches of at most so many tokens when padded."""
    batch: list[int] = []
    for position in sorted(range(len(lengths)), key=lengths.__getitem__):
        if batch and (len(batch) + 1) * lengths[position] > tokens:
            yield batch
            batch = []
        batch.append(position)
    yield batch
