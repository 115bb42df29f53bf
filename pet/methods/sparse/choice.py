"""Choosing the k entries that may move by their scores, with one tensor in memory at a time."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import torch
from torch import Tensor


class Top(NamedTuple):
    """This holds a tensor's highest scores and their flat indices, in any order."""

    scores: Tensor
    indices: Tensor


def quotas(sizes: Mapping[str, int], k: int) -> dict[str, int]:
    """Divide k among the tensors in proportion to their sizes, rounding up the largest remainders."""
    total = sum(sizes.values())
    shares = {name: size * k // total for name, size in sizes.items()}
    by_remainder = sorted(sizes, key=lambda name: -(sizes[name] * k % total))
    for name in by_remainder[: k - sum(shares.values())]:
        shares[name] += 1
    return shares


def highest(score: Tensor, count: int) -> Top:
    return Top(*(part.cpu() for part in score.flatten().topk(min(count, score.numel()), sorted=False)))


def highest_overall(tops: Iterable[tuple[str, Top]], k: int) -> dict[str, Tensor]:
    """Return each tensor's sorted indices among the k highest scores, given the k highest of each."""
    names: list[str] = []
    best, entries = torch.empty(0), torch.empty(0, 2, dtype=torch.long)  # An entry is a tensor and an index.
    for name, (top, indices) in tops:
        entries = torch.cat([entries, torch.stack([torch.full_like(indices, len(names)), indices], dim=1)])
        best, kept = torch.cat([best, top]).topk(min(k, len(entries)), sorted=False)
        entries = entries[kept]
        names.append(name)
    return {name: entries[entries[:, 0] == number, 1].sort().values for number, name in enumerate(names)}


def from_holder(own: Top | None) -> Top:
    """Return the choice of the first process that has the tensor, and go on with its random numbers.

    In a pipeline, only some processes have it. Where all have it, their devices may break ties differently.
    """
    choices = [(own, torch.get_rng_state())]
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        choices *= torch.distributed.get_world_size()
        torch.distributed.all_gather_object(choices, choices[0])
    top, generator = next((top, generator) for top, generator in choices if top is not None)
    torch.set_rng_state(generator)
    return top
