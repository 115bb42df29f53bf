"""Which rows each step takes. Every order follows from the seed alone, so a resumed run finds its place."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from itertools import chain, count, islice

import numpy as np

from pet.config.schema import Sampler
from pet.system.randomness import permutation

Batches = Iterator[Sequence[int]]
"""This yields each step's row positions, without end. An epoch's last batch may be short."""


def batches_of(strata: Sequence[Hashable], sampler: Sampler, batch_size: int, seed: int) -> Batches:
    match sampler:
        case "random":
            return shuffled_batches(len(strata), batch_size, seed)
        case "sequential":
            return _in_batches((range(len(strata)) for _ in count()), batch_size)
        case "balanced":
            return _in_batches(_balanced_epochs(strata, seed), batch_size)


def shuffled_batches(rows: int, batch_size: int, seed: int) -> Batches:
    return _in_batches((permutation(rows, seed, "rows", epoch).tolist() for epoch in count()), batch_size)


def turns(shares: Sequence[float], steps_per_epoch: int, seed: int) -> Iterator[int]:
    """Yield the task of each step. After any epoch, each task has had its share to within a step."""
    wanted, had = np.array(shares) / math.fsum(shares), np.zeros(len(shares))
    for epoch in count():
        order = []
        for _ in range(steps_per_epoch):
            order.append(task := int(((epoch + 1) * steps_per_epoch * wanted - had).argmax()))
            had[task] += 1
        yield from (order[step] for step in permutation(steps_per_epoch, seed, "tasks", epoch))


def _in_batches(epochs: Iterator[Sequence[int]], size: int) -> Batches:
    return (list(order[start : start + size]) for order in epochs for start in range(0, len(order), size))


def _balanced_epochs(strata: Sequence[Hashable], seed: int) -> Iterator[Sequence[int]]:
    """Yield epochs in which the classes take turns. Each goes through all its rows before it repeats one."""
    members = defaultdict(list)
    for position, stratum in enumerate(strata):
        members[stratum].append(position)

    def endless(number: int, positions: list[int]) -> Iterator[int]:
        for lap in count():
            # Seeding takes longer than a lap through a rare class, so a few rows get several at once.
            laps = max(1, 256 // len(positions))
            order = permutation(laps * len(positions), seed, "class", number, lap).reshape(laps, -1).argsort()
            yield from np.array(positions)[order.ravel()].tolist()

    draws = chain.from_iterable(zip(*map(endless, count(), members.values()), strict=True))
    for epoch in count():
        drawn = np.fromiter(islice(draws, len(strata)), np.int64)
        yield drawn[permutation(len(strata), seed, "rows", epoch)].tolist()
