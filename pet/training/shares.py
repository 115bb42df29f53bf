"""Each step's rows, shared out among the processes."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, repeat, tee

import numpy as np
import torch
from numpy.typing import NDArray

from pet.data.batches import Batch, Examples, prefetched
from pet.data.samplers import batches_of, turns
from pet.hardware.team import Team
from pet.randomness import stream_seed
from pet.tasks import Tasks
from pet.training.recipe import Recipe

Step = tuple[int, Sequence[int]]
"""Which task has the step, and the positions of its rows."""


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


def steps_of(tasks: Tasks, train: Sequence[Examples], recipe: Recipe) -> Iterator[Step]:
    """Without end. In a multi-task run, all rows of a step are of one task."""
    streams, sizes = [], [-(-len(examples) // recipe.batch_size) for examples in train]
    for part, (task, examples) in enumerate(zip(tasks, train, strict=True)):
        labels = [row.label for row in examples.rows] if recipe.sampler == "balanced" else None
        strata = task.strata(labels) if labels else range(len(examples))
        seed = stream_seed(recipe.seed, "task", part) if tasks.several else recipe.seed
        streams.append(batches_of(strata, recipe.sampler, recipe.batch_size, seed))
    order = turns(tasks.shares(sizes), sum(sizes), recipe.seed) if tasks.several else repeat(0)
    return ((part, next(streams[part])) for part in order)


def shares(
    train: Sequence[Examples], steps: Iterable[Step], team: Team, device: torch.device
) -> Iterator[Share]:
    lengths = [examples.tokens.lengths for examples in train]
    dealt, ahead = tee((part, deal(positions, lengths[part], team.size)) for part, positions in steps)
    batches = prefetched(train[part].batch(hands[team.rank] or hands[0][:1], device) for part, hands in ahead)
    for (part, hands), batch in zip(dealt, batches, strict=True):
        whole = list(chain(*hands))
        tokens = int(lengths[part][whole].sum())
        yield Share(batch, bool(hands[team.rank]), len(whole), tokens, max(map(len, hands)))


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
