"""Which rows go through the model together, in training and in inference."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice, repeat, tee

import numpy as np
import torch
from numpy.typing import NDArray

from pet.data.batches import Batch, Examples, batches_by_length, chunks, prefetched
from pet.data.samplers import batches_of, turns
from pet.data.tokens import RowSize
from pet.models.model import Model
from pet.system.randomness import stream_seed
from pet.tasks import Tasks
from pet.training.micro_batches import MicroBatches, within
from pet.training.schedule import Sampling

# Inference sorts the rows within so many, so that a stream of them gets the same batches and the same digits.
WINDOW = 256
# On a CPU, a larger batch takes more memory and is no faster.
_CPU_TOKENS = 2048

Step = tuple[int, Sequence[int]]
"""A step has a task's index, and the positions of its rows."""


@dataclass(frozen=True)
class RankBatch:
    batch: Batch  # These are this process's rows, or if it has none, one that does not count.
    shards: Sequence[
        Sequence[RowSize]
    ]  # These are the rows of each process, or of each pipeline micro-batch.

    @property
    def labels(self) -> int:
        return sum(row.labels for row in chain(*self.shards))

    @property
    def tokens(self) -> int:
        return sum(sum(row.sequences) for row in chain(*self.shards))


def steps_of(tasks: Tasks, train: Sequence[Examples], sampling: Sampling) -> Iterator[Step]:
    """Yield steps without end. In a multi-task run, all rows of a step are of one task."""
    streams, sizes = [], [-(-len(examples) // sampling.batch_size) for examples in train]
    for index, (task, examples) in enumerate(zip(tasks, train, strict=True)):
        labels = [row.label for row in examples.rows] if sampling.sampler == "balanced" else None
        strata = task.strata(labels) if labels else range(len(examples))
        seed = stream_seed(sampling.seed, "task", index) if tasks.several else sampling.seed
        streams.append(batches_of(strata, sampling.sampler, sampling.batch_size, seed))
    order = turns(tasks.shares(sizes), sum(sizes), sampling.seed) if tasks.several else repeat(0)
    return ((index, [*next(streams[index])] * sampling.duplicates) for index in order)


def rank_batches(
    train: Sequence[Examples],
    steps: Iterable[tuple[int, list[list[int]]]],
    own: int | None,
    device: torch.device,
) -> Iterator[RankBatch]:
    """Make batches from each step's task and shards. This process runs the shard `own`, or else all."""
    current, ahead = tee(steps)
    batches = prefetched(
        train[index].batch([*chain(*shards)] if own is None else shards[own] or shards[0][:1], device)
        for index, shards in ahead
    )
    for (index, shards), batch in zip(current, batches, strict=True):
        yield RankBatch(batch, [[*map(train[index].tokens.size_of, shard)] for shard in shards])


def balance(
    positions: Sequence[int],
    lengths: NDArray[np.int64] | Mapping[int, int],
    processes: int,
    by_length: bool = False,
) -> list[list[int]]:
    """Give each row, from the longest down, to the process with the fewest tokens so far."""
    if processes == 1 and not by_length:
        return [list(positions)]
    shards: list[list[int]] = [[] for _ in range(processes)]
    tokens = [0] * processes
    for position in sorted(positions, key=lambda position: -lengths[position]):
        lightest = tokens.index(min(tokens))
        shards[lightest].append(position)
        tokens[lightest] += int(lengths[position])
    return shards


def inference_batches(
    model: Model, examples: Examples, rows: Sequence[int], limits: MicroBatches
) -> Iterator[list[int]]:
    """Put rows of like length together, up to the tokens of a micro-batch of rows of the greatest length."""
    added = model.passes.prompt_length
    tokens = limits.rows * (model.max_length + added)
    tokens = tokens if limits.gpu else min(tokens, _CPU_TOKENS)
    for window in chunks(rows, WINDOW):
        for places in batches_by_length([examples.tokens.lengths[row] + added for row in window], tokens):
            batch = iter(positions := [window[place] for place in places])
            lengths = [examples.tokens.size_of(row).sequences if limits.tokens else [] for row in positions]
            yield from ([*islice(batch, len(part))] for part in within(limits.tokens, model, lengths))
