"""Splits of the user's own rows, in which a row stays put while its file grows or is sorted.

Rows that belong together form a unit, and a hash of its content or its group says where the unit goes.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from pet.data.copies import copy_key, hashed
from pet.data.rows import Row
from pet.data.splits import SHARE, Unit, joined_by, too_rare

# Each split has its own range of hashes, whether or not the other split is cut too.
_HASH_RANGES = {"test": 0, "validation": 1}


def units_of(rows: Sequence[Row]) -> dict[float, Unit]:
    """Return the units in the order of their draws, which are hashes scaled to between 0 and 1."""
    keys = [(copy_key(row), row.group) for row in rows]
    members = defaultdict(list)
    for position, number in enumerate(joined_by(keys)):
        members[number].append(position)

    def draw(unit: Unit) -> float:
        groups = [hashed(group) for position in unit if (group := keys[position][1])]
        return min(groups or [keys[unit[0]][0]]) / 2**64

    return dict(sorted((draw(unit), unit) for unit in members.values()))


def numbered(units: dict[float, Unit]) -> list[int]:
    """Return the number of each row's unit."""
    numbers = {position: number for number, unit in enumerate(units.values()) for position in unit}
    return [numbers[position] for position in range(len(numbers))]


def by_content(
    strata: Sequence[Hashable], units: dict[float, Unit], names: Sequence[str]
) -> NDArray[np.int8]:
    """Return for each row 0 if it stays in train, or else the number from 1 of its split in `names`.

    Among few rows, the draws can leave a split without a class, or far from its share. A few units then move.
    """
    rare, share = too_rare(strata, numbered(units)), SHARE * len(strata)
    classes = {draw: {strata[position] for position in unit} - rare for draw, unit in units.items()}
    places = dict.fromkeys(units, 0)
    sizes, counts = Counter({0: len(strata)}), [Counter[Hashable]() for _ in range(len(names) + 1)]
    counts[0].update(name for own in classes.values() for name in own)

    def move(draw: float, part: int) -> None:
        sizes.update({places[draw]: -len(units[draw]), part: len(units[draw])})
        counts[places[draw]].subtract(classes[draw])
        counts[part].update(classes[draw])
        places[draw] = part

    def can_go(draw: float, part: int) -> bool:
        """Return whether each class would keep a unit for train, and one for each split that lacks it."""
        others = [counts[other] for other in range(1, len(counts)) if other != part]
        return not places[draw] and all(
            counts[0][name] > 1 + sum(not other[name] for other in others) for name in classes[draw]
        )

    free = [draw for draw, unit in units.items() if rare.isdisjoint(strata[position] for position in unit)]
    for part, name in enumerate(names, start=1):
        for draw in free:
            is_drawn = int(draw / SHARE) == _HASH_RANGES[name]
            if is_drawn and can_go(draw, part) and sizes[part] + len(units[draw]) <= 2.5 * share:
                move(draw, part)
    for part in range(1, len(counts)):
        for draw in sorted(free, key=lambda draw: len(units[draw]) > share):
            is_wanted = sizes[part] < share / 2 or not all(counts[part][name] for name in classes[draw])
            if is_wanted and can_go(draw, part):
                move(draw, part)
    found = np.zeros(len(strata), np.int8)
    for draw, unit in units.items():
        found[unit] = places[draw]
    return found


def by_time(times: Sequence[float], units: dict[float, Unit], names: Sequence[str]) -> NDArray[np.int8]:
    """Split like `by_content`, with the latest rows in the last split. A unit goes by its latest row."""
    moments: dict[float, Unit] = defaultdict(list)
    for unit in units.values():
        moments[max(times[position] for position in unit)] += unit
    left, places = [moments[time] for time in sorted(moments, reverse=True)], np.zeros(len(times), np.int8)
    for part in range(len(names), 0, -1):
        misses = [abs(size - SHARE * len(times)) for size in accumulate(map(len, left[:-part]))]
        count = int(np.argmin(misses)) + 1 if misses else 0
        places[[position for rows in left[:count] for position in rows]] = part
        left = left[count:]
    return places
