"""Is a difference real? One interval that counts the seeds and the test rows.

As in Sellam et al. 2022, "The MultiBERTs", both are taken as samples. A few seeds say little about one
method's noise, so the methods of a table pool what they show, and the rows measure the part of it that comes
from single rows flipping. `experiments/verdicts.py` measures the level and the power.

Cross-validation has an interval of its own, because its folds share most of their training rows.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from math import inf, sqrt
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

# At most 5% of reports may claim a difference that is not there. Two points are kept back, because validation
# favours a method whose seeds were lucky, and a few seeds can hide that a method is unstable.
_ALPHA = 0.03
_ALPHA_OF_FOLDS = 0.04  # These pool nothing. A point is kept back for scores that are not normal.
# A method that varies more than the pool is likely to vary more still than its few seeds show.
_WEIGHT_OF_EXCESS = 1.5
MOST_SEEDS = 100

Outcome = Literal["better", "worse", "equivalent", "unresolved"]


@dataclass(frozen=True)
class Seeds:
    """How one method's score varies between its seeds."""

    count: int
    variance: float
    flips: float  # The part that is expected from rows that one seed gets right and another wrong.

    @classmethod
    def of(cls, scores: NDArray[Any], influence: NDArray[Any]) -> "Seeds":
        """From [seeds] scores and [seeds, rows] influences, in points."""
        count, rows = influence.shape
        return cls(count, float(scores.var(ddof=1)), float(influence.var(axis=0, ddof=1).mean()) / rows)


@dataclass(frozen=True)
class Pool:
    """What the methods of a table show together about the noise of seeds."""

    variance: float
    freedom: float  # Satterthwaite's, which is less the more one method makes up the variance.

    @classmethod
    def of(cls, methods: Sequence[Seeds]) -> "Pool":
        freedoms = np.array([method.count - 1 for method in methods])
        sums = freedoms * [max(method.variance, method.flips) for method in methods]
        freedom = sums.sum() ** 2 / (sums**2 / freedoms).sum() if sums.any() else freedoms.sum()
        return cls(
            float(np.average([method.variance for method in methods], weights=freedoms)), float(freedom)
        )

    def luck_of(self, method: Seeds) -> float:
        """The variance of a seed that no number of test rows would average away.

        Few seeds can't show that it is small, so it is taken for no less than the pool's, or the flips.
        """
        variance = self.variance + _WEIGHT_OF_EXCESS * max(0.0, method.variance - self.variance)
        return max(variance - method.flips, method.flips)


@dataclass(frozen=True)
class Noise:
    """Variances of a difference in score."""

    of_a_seed: float  # Beyond the flips.
    of_the_rows: float  # With endless seeds.
    of_flips: float  # From the rows that one seed gets right and another wrong; for one seed.
    rows: int
    freedom_per_seed: float  # Of the first, for each seed but one.
    pairs: int  # That the interval holds together with.
    chosen: bool  # Whether those are the pairs of the method that validation chose.

    def half_width(self, seeds: int) -> float:
        of_seeds, of_rows = self.of_a_seed / seeds, self.of_the_rows + self.of_flips / seeds
        doubt = of_seeds**2 / (self.freedom_per_seed * (seeds - 1)) + of_rows**2 / (self.rows - 1)
        variance, pairs = of_seeds + of_rows, float(self.pairs)
        if self.chosen:
            # As far as luck decides, validation picks the luckiest method, and so in effect tries all pairs.
            # With three seeds the caution in `luck_of` covers that, but it fades with more.
            pairs += pairs * (pairs - 1) / 2 * of_seeds / variance * max(0.0, 1 - 3 / seeds)
        return _t(_ALPHA / pairs, variance**2 / doubt) * sqrt(variance)


@dataclass(frozen=True)
class FoldNoise:
    """Of a difference in cross-validated score. The folds' spread holds that of seeds and of rows."""

    width: float

    def half_width(self, seeds: int) -> float:
        return self.width


@dataclass(frozen=True)
class Difference:
    """One method's score against another's, in points, turned so that above 0 is better."""

    mean: float
    seeds: int  # That both have.
    margin: float
    noise: Noise | FoldNoise | None = None  # None where there is too little to judge by.
    folds: int | None = None  # That both have, under cross-validation.

    @property
    def interval(self) -> tuple[float, float] | None:
        if self.noise is None:
            return None
        width = self.noise.half_width(self.seeds)
        return self.mean - width, self.mean + width

    @property
    def outcome(self) -> Outcome:
        low, high = self.interval or (-inf, inf)
        if -self.margin <= low and high <= self.margin:
            return "equivalent"
        return "better" if low > 0 else "worse" if high < 0 else "unresolved"

    @property
    def seeds_needed(self) -> int | None:
        """How many would settle it if the estimates hold. None if the test set is too small for that."""
        counts = range(self.seeds, max(self.seeds, MOST_SEEDS) + 1)
        return next((n for n in counts if replace(self, seeds=n).outcome != "unresolved"), None)

    def __neg__(self) -> "Difference":
        return replace(self, mean=-self.mean)


def regret_of(leads: Iterable[Difference]) -> float | None:
    """The most that a method could lose to any rival, from its leads over them. None if one is unjudged."""
    intervals = [lead.interval for lead in leads]
    return None if None in intervals else max([0.0, *(-interval[0] for interval in intervals if interval)])


def judge(
    by_seed: NDArray[Any],
    by_row: NDArray[Any],
    methods: tuple[Seeds, Seeds],
    pool: Pool,
    pairs: int,
    margin: float,
    points: float = 100,
    chosen: bool = False,
) -> Difference:
    """`by_seed` is [seeds] differences in score, and `by_row` [seeds, rows] differences in influence.

    The interval holds together with those of so many `pairs` in all (Bonferroni). With `chosen`, they are
    the pairs of the method that validation chose.
    """
    (seeds, rows), mean = by_row.shape, float(by_seed.mean())
    if seeds < 2 or rows < 2:
        return Difference(mean, seeds, margin)
    between_rows = float(by_row.mean(axis=0).var(ddof=1)) / rows
    flips = min(seeds * between_rows, float(by_row.var(axis=0, ddof=1).mean()) / rows)
    noise = Noise(
        sum(map(pool.luck_of, methods)),
        between_rows - flips / seeds + _unseen(rows, points),
        flips,
        rows,
        pool.freedom / (seeds - 1),
        pairs,
        chosen,
    )
    return Difference(mean, seeds, margin, noise)


def judge_folds(
    by_fold: Sequence[float], folds: int, rows: int, pairs: int, margin: float, points: float = 100
) -> Difference:
    """`by_fold` has differences in score, each a mean over seeds, from some or all of the `folds`."""
    mean, count = float(np.mean(by_fold)), len(by_fold)
    if count < 2:
        return Difference(mean, 1, margin, folds=count)
    variance = float(np.var(by_fold, ddof=1)) * _share_of_variance(count, folds) + _unseen(rows, points)
    return Difference(
        mean, 1, margin, FoldNoise(_t(_ALPHA_OF_FOLDS / pairs, count - 1) * sqrt(variance)), count
    )


def _share_of_variance(count: int, folds: int | None) -> float:
    """That is left in a mean. Nadeau and Bengio (2003) add the ratio of test rows to training rows."""
    return 1 / count + (1 / (folds - 1) if folds else 0)


def _unseen(rows: int, points: float) -> float:
    """As if one more row favoured each side: agreeing on a few rows does not show a tie."""
    return 2 * (points / rows) ** 2


@dataclass(frozen=True)
class Spread:
    """Of a score over seeds, or over folds."""

    mean: float
    sd: float | None
    interval: tuple[float, float] | None  # 95%, of the mean on these test rows.


def spread(scores: Sequence[float], folds: int | None = None) -> Spread:
    mean = float(np.mean(scores))
    if len(scores) < 2:
        return Spread(mean, None, None)
    sd = float(np.std(scores, ddof=1))
    width = _t(0.05, len(scores) - 1) * sd * sqrt(_share_of_variance(len(scores), folds))
    return Spread(mean, sd, (mean - width, mean + width))


def _t(alpha: float, freedom: float) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(freedom, 1 - alpha / 2))
