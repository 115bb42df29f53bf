"""The one splitter and the one sampler. Neither sees the run's seed, so all runs share their rows."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence

import numpy as np

from pet.data.shelf import Rows
from pet.randomness import permutation


def hold_out(strata: Sequence[Hashable], groups: Sequence[Hashable], share: float) -> set[int]:
    """The positions of about `share` of the rows, from each stratum in proportion and splitting no group.

    Every stratum keeps at least one group behind.
    """
    members: dict[Hashable, list[int]] = defaultdict(list)
    for position, group in enumerate(groups):
        members[group].append(position)
    units = list(members.values())
    by_stratum: dict[Hashable, list[list[int]]] = defaultdict(list)
    for number in permutation(len(units), "split"):
        [(stratum, _)] = Counter(strata[position] for position in units[number]).most_common(1)
        by_stratum[stratum].append(units[number])

    held: set[int] = set()
    seen = 0
    for stratum_units in by_stratum.values():
        # A running quota, so that rounding in one stratum is made up in the next.
        seen += sum(map(len, stratum_units))
        quota = max(1, round(share * seen))
        for unit in stratum_units[1:]:
            if len(held) + len(unit) <= quota:
                held.update(unit)
    return held


def split(rows: Rows, strata: Sequence[Hashable], share: float) -> tuple[Rows, Rows]:
    """The rows that stay and the rows held out, each in source order. Identical texts stay together."""
    texts = [
        hashlib.blake2b(repr((row.text, row.text_pair)).encode(), digest_size=15).digest() for row in rows
    ]
    held = np.zeros(len(rows), bool)
    held[list(hold_out(strata, texts, share))] = True
    return rows.take(np.flatnonzero(~held)).renumbered(), rows.take(np.flatnonzero(held)).renumbered()


def cap(rows: Rows, limit: int | None) -> Rows:
    """A fixed random sample, in source order. The head of a file would not do: some are sorted by label."""
    if limit is None or len(rows) <= limit:
        return rows
    return rows.take(np.sort(permutation(len(rows), "cap")[:limit]))
