"""Each step's rows, shared out among the processes or among a pipeline's micro-batches."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice, repeat, tee

import numpy as np
import torch
from numpy.typing import NDArray

from pet.data.batches import Batch, Examples, prefetched
from pet.data.samplers import batches_of, turns
from pet.data.tokens import Sizes, Tokens
from pet.models.model import Model
from pet.system.randomness import stream_seed
from pet.tasks import Tasks
from pet.training.micro_batches import Lengths, within
from pet.training.schedule import TrainingSchedule

Step = tuple[int, Sequence[int]]
"""Which task has the step, and the positions of its rows."""


@dataclass(frozen=True)
class RankBatch:
    batch: Batch  # This process's rows, or if it has none, one that does not count.
    shards: Sequence[Sequence[Sizes]]  # The rows of each process, or in a pipeline of each micro-batch.

    @property
    def rows(self) -> list[Sizes]:
        """Of the whole batch."""
        return list(chain(*self.shards))

    @property
    def tokens(self) -> int:
        return sum(sum(row.sequences) for row in self.rows)

    def micro_batches(
        self, rank: int, cut: Callable[[Sequence[Lengths]], list[int]]
    ) -> Iterator[tuple[Batch, bool]]:
        """Each with whether it counts. All processes get as many, since a sharded pass needs them all."""
        cuts = [cut([row.sequences for row in shard]) if shard else [] for shard in self.shards]
        own = [(part, True) for part in self.batch.split(cuts[rank])]
        filler = next(self.batch.split([1])), False
        return chain(own, repeat(filler, max(map(len, cuts)) - len(own)))


def steps_of(tasks: Tasks, train: Sequence[Examples], schedule: TrainingSchedule) -> Iterator[Step]:
    """Without end. In a multi-task run, all rows of a step are of one task."""
    streams, sizes = [], [-(-len(examples) // schedule.batch_size) for examples in train]
    for part, (task, examples) in enumerate(zip(tasks, train, strict=True)):
        labels = [row.label for row in examples.rows] if schedule.sampler == "balanced" else None
        strata = task.strata(labels) if labels else range(len(examples))
        seed = stream_seed(schedule.seed, "task", part) if tasks.several else schedule.seed
        streams.append(batches_of(strata, schedule.sampler, schedule.batch_size, seed))
    order = turns(tasks.shares(sizes), sum(sizes), schedule.seed) if tasks.several else repeat(0)
    return ((part, [*next(streams[part])] * schedule.duplicates) for part in order)


def shares(
    train: Sequence[Examples],
    steps: Iterable[tuple[int, list[list[int]]]],
    own: int | None,
    device: torch.device,
) -> Iterator[RankBatch]:
    """From each step's task and hands. This process runs the hand `own`, or else all of them."""
    balanced, ahead = tee(steps)
    batches = prefetched(
        train[part].batch([*chain(*shards)] if own is None else shards[own] or shards[0][:1], device)
        for part, shards in ahead
    )
    for (part, shards), batch in zip(balanced, batches, strict=True):
        yield RankBatch(batch, [[*map(train[part].tokens.sizes_of, shard)] for shard in shards])


def balance(
    positions: Sequence[int],
    lengths: NDArray[np.int64] | Mapping[int, int],
    processes: int,
    by_length: bool = False,
) -> list[list[int]]:
    """From the longest row down, each goes to the process with the fewest tokens so far."""
    if processes == 1 and not by_length:
        return [list(positions)]
    shards: list[list[int]] = [[] for _ in range(processes)]
    tokens = [0] * processes
    for position in sorted(positions, key=lambda position: -lengths[position]):
        lightest = tokens.index(min(tokens))
        shards[lightest].append(position)
        tokens[lightest] += int(lengths[position])
    return shards


def balance_for_stages(
    model: Model, rows: int, most_tokens: int | None, tokens: Tokens, positions: Sequence[int]
) -> list[list[int]]:
    """Evenly, but for two halves at the ends. All other stages wait while the first and the last pass."""
    shards = balance_evenly(model, rows, most_tokens, tokens, positions)
    if len(shards) == 1 or len(fullest := max(shards, key=len)) == 1:
        return shards
    shards.remove(fullest)
    first, last = balance(fullest, tokens.lengths, 2)
    return [first, *shards, last]


def balance_evenly(
    model: Model, rows: int, most_tokens: int | None, tokens: Tokens, positions: Sequence[int]
) -> list[list[int]]:
    """Into micro-batches of so many rows on average, and of as nearly one number of tokens as can be."""
    sizes = {position: tokens.sizes_of(position).sequences for position in positions}
    lengths = {position: sum(row) for position, row in sizes.items()}

    def cut(shard: Sequence[int], limit: int | None) -> list[list[int]]:
        rest = iter(shard)
        return [[*islice(rest, len(part))] for part in within(limit, model, [sizes[row] for row in shard])]

    count = -(-len(positions) // rows)
    if not model.pads:
        if most_tokens:
            count = min(
                len(positions),
                max(count, -(-model.tokens_in([sizes[row] for row in positions]) // most_tokens)),
            )
        return [part for shard in balance(positions, lengths, count) for part in cut(shard, most_tokens)]
    # Padded rows go with those of like length, under the lowest limit that needs no more micro-batches.
    ordered = sorted(positions, key=lambda position: -lengths[position])
    limits = range(model.tokens_in([sizes[row] for row in ordered]) + 1)
    limit = bisect_left(limits, True, key=lambda limit: len(cut(ordered, limit)) <= count)
    return cut(ordered, min(limit, most_tokens or limit))
