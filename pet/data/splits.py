"""Splits by position, folds and row caps. None uses the run's seed, so all runs share their rows."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from pet.data.row_store import Rows
from pet.data.rows import Row
from pet.system.randomness import permutation

SHARE = 0.1  # Each split that is cut from train gets this share of the rows.
# A class with fewer rows, or in fewer groups, is too rare to split.
FEWEST_ROWS, FEWEST_GROUPS = 5, 3

Unit = list[int]
"""A unit holds the positions of rows that must stay together."""


def text_key(row: Row) -> bytes:
    """Hash a row's texts, ignoring case and spaces."""
    texts = ["".join(text.split()).casefold() for text in row.texts]
    return hashlib.blake2b(repr(texts).encode(), digest_size=15).digest()


def groups_of(rows: Iterable[Row]) -> list[int]:
    """Number the rows, so that rows with the same texts or the same group share a number."""
    return joined_by((text_key(row), row.group) for row in rows)


def joined_by(keys: Iterable[Iterable[Hashable]]) -> list[int]:
    """Number the rows, so that rows with a key in common share a number, even by way of a third row."""
    parents: list[int] = []
    firsts: dict[object, int] = {}

    def root(position: int) -> int:
        while parents[position] != position:
            parents[position] = parents[parents[position]]
            position = parents[position]
        return position

    for position, own in enumerate(keys):
        parents.append(position)
        for key in filter(None, own):
            low, high = sorted((root(firsts.setdefault(key, position)), root(position)))
            parents[high] = low
    return [root(position) for position in range(len(parents))]


def too_rare(strata: Sequence[Hashable], groups: Sequence[Hashable]) -> set[Hashable]:
    spread = Counter(stratum for stratum, _ in {*zip(strata, groups, strict=True)})
    sizes = Counter(strata)
    return {name for name in sizes if sizes[name] < FEWEST_ROWS or spread[name] < FEWEST_GROUPS}


def hold_out(strata: Sequence[Hashable], groups: Sequence[Hashable], parts: int = 1) -> NDArray[np.int8]:
    """Return for each row 0 if it stays in train, or else the number of the part that it is held out for.

    A part has about a tenth of each stratum, and at least one of its groups. Strata that are too rare stay.
    """
    rare, places = too_rare(strata, groups), np.zeros(len(strata), np.int8)
    by_stratum = {name: units for name, units in _units(strata, groups).items() if name not in rare}
    for part in range(1, parts + 1):
        seen = held = 0
        for units in by_stratum.values():
            # The quota is cumulative, so that rounding in one stratum is made up in the next.
            seen += sum(map(len, units))
            free, before = [unit for unit in units[1:] if not places[unit[0]]], held
            # Each later part needs a group too.
            for unit in free[: len(free) - (parts - part)]:
                if held + len(unit) <= round(SHARE * seen):
                    places[unit], held = part, held + len(unit)
            if free and held == before:
                unit = min(free, key=len)
                places[unit], held = part, held + len(unit)
        # A few large groups may each count under another stratum.
        left = [unit for units in by_stratum.values() for unit in units if not held and not places[unit[0]]]
        if len(left) > 1:
            places[min(left, key=len)] = part
    return places


def folds_of(strata: Sequence[Hashable], groups: Sequence[Hashable], folds: int) -> NDArray[np.int8]:
    """Return each row's fold. From the largest down, a group goes where its stratum has fewest rows."""
    places, sizes = np.zeros(len(strata), np.int8), [0] * folds
    for units in _units(strata, groups).values():
        own = [0] * folds
        for unit in sorted(units, key=len, reverse=True):
            *_, fold = min(zip(own, sizes, range(folds), strict=True))
            places[unit] = fold
            own[fold] += len(unit)
            sizes[fold] += len(unit)
    return places


def _units(strata: Sequence[Hashable], groups: Sequence[Hashable]) -> dict[Hashable, list[Unit]]:
    """Return the units in a fixed random order, each under the rarest stratum that it has a row of."""
    members: dict[Hashable, Unit] = defaultdict(list)
    for position, group in enumerate(groups):
        members[group].append(position)
    units = list(members.values())
    ranks = {stratum: -place for place, (stratum, _) in enumerate(Counter(strata).most_common())}
    by_stratum: dict[Hashable, list[Unit]] = defaultdict(list)
    for number in permutation(len(units), "split"):
        stratum = min((strata[position] for position in units[number]), key=ranks.__getitem__)
        by_stratum[stratum].append(units[number])
    return by_stratum


def cap(rows: Rows, limit: int | None) -> Rows:
    """Take a fixed random sample in source order. The first rows won't do: some files are sorted by label."""
    if limit is None or len(rows) <= limit:
        return rows
    return rows.take(np.sort(permutation(len(rows), "cap")[:limit]))
