"""Where each row lies in a flat run of tokens."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from pet.config.schema import Pooling


class Read(NamedTuple):
    """These are the tokens that a head reads. The last block has to be computed at these alone."""

    tokens: Tensor
    layout: "Layout"  # This says how many of them each row has.


class Layout:
    """A layout is worked out lazily and on the host, which so never has to wait for the device."""

    def __init__(self, lengths: Sequence[int], device: torch.device) -> None:
        self.lengths = list(lengths)
        self.device = device
        self._starts = np.cumsum([0, *lengths[:-1]])
        self._rows = np.repeat(np.arange(len(lengths)), lengths)
        self._positions = np.arange(len(self._rows)) - self._starts[self._rows]

    @cached_property
    def sizes(self) -> Tensor:
        return self._tensor(self.lengths)

    @cached_property
    def starts(self) -> Tensor:
        return self._tensor(self._starts)

    @cached_property
    def bounds(self) -> Tensor:
        """Return each row's start and the end of the last, in the type that attention kernels take."""
        return self._tensor(np.cumsum([0, *self.lengths], dtype=np.int32))

    @cached_property
    def rows(self) -> Tensor:
        """Return the row of each token."""
        return self._tensor(self._rows)

    @cached_property
    def positions(self) -> Tensor:
        """Return each token's position, from 0 in each row."""
        return self._tensor(self._positions)

    @cached_property
    def first_tokens(self) -> Read:
        return Read(self.starts, Layout([1] * len(self.lengths), self.device))

    @cached_property
    def mask(self) -> Tensor:
        """Return [rows, longest], which is true where a padded batch has a real token."""
        return self._tensor(np.arange(max(self.lengths)) < np.array(self.lengths)[:, None])

    @cached_property
    def slots(self) -> Tensor:
        """Return each token's place in a padded batch that has been flattened."""
        return self._tensor(self._rows * max(self.lengths) + self._positions)

    def pad(self, flat: Tensor, fill: int = 0) -> Tensor:
        """Turn [tokens, ...] to [rows, longest, ...]."""
        padded = flat.new_full((self.mask.numel(), *flat.shape[1:]), fill)
        return padded.index_copy_(0, self.slots, flat).unflatten(0, self.mask.shape)

    def pad_in_front(self, flat: Tensor, fill: int = 0) -> Tensor:
        """Pad as `pad` does, with the rows ending together."""
        slots = self.slots + (self.mask.shape[1] - self.sizes)[self.rows]
        padded = flat.new_full((self.mask.numel(), *flat.shape[1:]), fill)
        return padded.index_copy_(0, slots, flat).unflatten(0, self.mask.shape)

    def mean(self, flat: Tensor) -> Tensor:
        """Average [tokens, width] over each row's tokens."""
        return self.pad(flat).sum(1) / self.sizes[:, None]

    def pool(self, flat: Tensor, pooling: Pooling) -> Tensor:
        """Turn [tokens, width] into [rows, width]."""
        if pooling == "mean":
            return self.mean(flat)
        return flat[self.starts if pooling == "first" else self.starts + self.sizes - 1]

    def unpad(self, padded: Tensor) -> Tensor:
        return padded.flatten(0, 1).index_select(0, self.slots)

    def _tensor(self, values: ArrayLike) -> Tensor:
        return upload(torch.from_numpy(np.asarray(values)), self.device)


class SharedStart(Layout):
    """This lays out rows that start alike. Only the first has that start, and the others go on from it."""

    def __init__(self, whole: Layout, shared: int) -> None:
        super().__init__([whole.lengths[0], *(length - shared for length in whole.lengths[1:])], whole.device)
        positions = np.concatenate([*map(np.arange, whole.lengths)])
        is_kept = positions >= shared
        is_kept[:shared] = True
        self.whole, self._positions = whole, positions[is_kept]
        self.kept = self._tensor(np.flatnonzero(is_kept))  # Each token here is that one of the whole rows.
        self.places = self._tensor(np.where(is_kept, is_kept.cumsum() - 1, positions))  # This is the reverse.


def upload(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy from pinned memory, because any other copy makes the host wait until a GPU has caught up."""
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)  # MPS might read the host's memory after that has been freed.
