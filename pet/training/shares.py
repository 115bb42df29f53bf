"""A step's rows, shared out among the processes."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, repeat, tee

import numpy as np
import torch
from numpy.typing import NDArray

from pet.data.batches import Batch, Examples
from pet.hardware.team import Team


@dataclass(frozen=True)
class Share:
    batch: Batch  # This process's rows, or if it has none, one that does not count.
    counts: bool
    rows: int  # Of the whole batch, as are the tokens.
    tokens: int
    largest: int  # The most rows that any process has.

    def micro_batches(self, rows: int) -> Iterator[tuple[Batch, bool]]:
        """Each with whether it counts. All processes get as many, since a sharded pass needs them all."""
        own = [(part, self.counts) for part in self.batch.split(rows)]
        filler = next(self.batch.split(1)), False
        return chain(own, repeat(filler, -(-self.largest // rows) - len(own)))


def shares(
    examples: Examples, steps: Iterable[Sequence[int]], team: Team, device: torch.device
) -> Iterator[Share]:
    lengths = examples.tokens.lengths
    dealt, ahead = tee(deal(positions, lengths, team.size) for positions in steps)
    batches = examples.batches((hands[team.rank] or hands[0][:1] for hands in ahead), device)
    for hands, batch in zip(dealt, batches, strict=True):
        whole = list(chain(*hands))
        yield Share(
            batch, bool(hands[team.rank]), len(whole), int(lengths[whole].sum()), max(map(len, hands))
        )


def deal(positions: Sequence[int], lengths: NDArray[np.int64], processes: int) -> list[list[int]]:
    """From the longest row down, each goes to the process with the fewest tokens so far."""
    if processes == 1:
        return [list(positions)]
    hands: list[list[int]] = [[] for _ in range(processes)]
    tokens = [0] * processes
    for position in sorted(positions, key=lambda position: -lengths[position]):
        lightest = tokens.index(min(tokens))
        hands[lightest].append(position)
        tokens[lightest] += int(lengths[position])
    return hands
