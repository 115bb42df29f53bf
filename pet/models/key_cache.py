"""The keys and values of the rows that a search is writing, and a new token's attention to them."""

from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from pet.data.layout import Layout
from pet.models.attention import Attention, attend_to_seen

_GROWTH = 8  # The cache grows by so many positions at a time.


class KeyCache:
    """Each block has its keys and its values as [rows, heads, positions, head size]."""

    def __init__(self) -> None:
        self.of_blocks: dict[Any, list[Tensor]] = {}

    @classmethod
    def joined(cls, caches: Sequence[Self], length: int) -> Self:
        """Move their rows into one of so many positions, a block at a time."""
        whole = cls()
        for block in [*caches[0].of_blocks]:
            kinds = zip(*(cache.of_blocks.pop(block) for cache in caches), strict=True)
            whole.of_blocks[block] = [torch.cat([_resized(each, length) for each in kind]) for kind in kinds]
        return whole

    @property
    def device(self) -> torch.device:
        return next(iter(self.of_blocks.values()))[0].device

    def fill(self, layout: Layout, block: Any, key: Tensor, value: Tensor) -> None:
        flat = key.to(value.dtype), value
        self.of_blocks[block] = [layout.pad(each).transpose(1, 2).contiguous() for each in flat]

    def move_to(self, positions: Tensor, length: int) -> None:
        """Note where each row's next token stands. `length` reaches to the last of them."""
        self._places = torch.arange(len(positions), device=positions.device), positions
        # This says how far back each key lies from its row's new token.
        self._distances = positions[:, None, None, None] - torch.arange(length, device=positions.device)
        self._seen: dict[int | None, Tensor] = {None: self._distances >= 0}

    def attend(self, block: Any, how: Attention, query: Tensor, *new: Tensor) -> Tensor:
        """Add a key and a value to each row, and return what its query takes from them all."""
        held, (rows, positions), length = self.of_blocks[block], self._places, self._distances.shape[-1]
        if held[0].shape[2] < length:
            held[:] = [_resized(each, length + _GROWTH) for each in held]
        for each, own in zip(held, new, strict=True):
            each[rows, :, positions] = own.to(each.dtype)
        if how.window is not None and how.window not in self._seen:
            self._seen[how.window] = self._seen[None] & (self._distances <= how.window)
        keys, values = (each[:, :, :length] for each in held)
        # The heads that share a head of keys pass for several queries, so that no key is copied.
        grouped = query.to(values.dtype).unflatten(1, (keys.shape[1], -1))
        plain = Attention(scale=how.scale, cap=how.cap)
        return attend_to_seen(grouped, keys, values, self._seen[how.window], plain).flatten(1)

    def keep(self, flags: Sequence[bool]) -> list[int]:
        """Move the last rows into the places of those that go, and return the former place of each row."""
        order = [*range(count := sum(flags))]
        gaps = [place for place in order if not flags[place]]
        for gap, last in zip(gaps, (p for p in range(count, len(flags)) if flags[p]), strict=True):
            order[gap] = last
        for held in self.of_blocks.values() if count < len(flags) else ():
            for each in held:
                for gap in gaps:
                    each[gap] = each[order[gap]]
            held[:] = [each[:count] for each in held]
        return order


def _resized(held: Tensor, length: int) -> Tensor:
    return pad(held, (0, 0, 0, length - held.shape[2]))
