"""Is a difference real? One interval that counts the seeds and the test rows.

As in Sellam et al. 2022, "The MultiBERTs", both are taken as samples. A few seeds say little about one
method's noise, so the methods of a table pool what they show, and the rows measure the part of it that comes
from single rows flipping. `experiments/verdicts.py` measures the level and the power.

Cross-validation has an interval of its own, because its folds share most of their training rows.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from math import inf, isfinite, sqrt
from statistics import fmean
from typing import Literal, NamedTuple, Self

import numpy as np

ALPHA = 0.05  # The share of reports that may claim a difference that is not there.
ALPHA_OF_FOLDS = 0.04  # These pool nothing. A point is kept back for scores that are not normal.
MOST_SEEDS = 100
# An interval that reaches further than this to each side, on a scale of 100, is put in words.
VAGUE = 25

Outcome = Literal["better", "worse", "equivalent", "unresolved"]


class Level(NamedTuple):
    """The chance that one interval may miss."""

    alpha: float = ALPHA
    chosen_among: int = 0  # The number of methods, if the interval is of the one that validation chose.

    @classmethod
    def of_choice(cls, methods: int) -> Self:
        """Each rival has an equal share of the level, and one more share is left for `of_others`."""
        return cls(ALPHA / methods, methods)

    @classmethod
    def of_others(cls, methods: int, pairs: int) -> Self:
        """The pairs without the chosen method divide one share among them."""
        return cls(ALPHA / methods / pairs)

    @classmethod
    def of_folds(cls, methods: int) -> Self:
        """A choice over all folds has seen their test rows, so the intervals hold for all pairs at once."""
        return cls(ALPHA_OF_FOLDS / (methods * (methods - 1) / 2))


@dataclass(frozen=True)
class Noise:
    """The variances of a score or of a difference, and their degrees of freedom."""

    level: Level
    of_the_rows: float  # With endless seeds.
    freedom_of_rows: float
    of_flips: float = 0.0  # For one seed, from the rows that it gets right and another seed wrong.
    of_luck: float = 0.0  # For one seed, beyond the flips.
    freedom_per_seed: float = 1.0  # Of the luck, for each seed but one.

    def parts(self, seeds: int) -> tuple[float, float]:
        """The variance that luck gives a mean over so many seeds, and that which the rows give it."""
        return self.of_luck / seeds, self.of_the_rows + self.of_flips / seeds

    def half_width(self, seeds: int) -> float:
        from scipy.special import stdtrit

        parts = luck, _ = self.parts(seeds)
        freedom = satterthwaite(parts, [self.freedom_per_seed * max(1, seeds - 1), self.freedom_of_rows])
        # As far as luck decides, validation picks the luckiest method, and so in effect tries all pairs.
        # With three seeds the pool's caution covers that, but it fades with more.
        tries = 1 + max(0, self.level.chosen_among - 2) / 2 * luck / sum(parts) * max(0.0, 1 - 3 / seeds)
        return float(stdtrit(freedom, 1 - self.level.alpha / tries / 2)) * sqrt(sum(parts))


@dataclass(frozen=True)
class Difference:
    """One method's score against another's, in points, turned so that above 0 is better."""

    mean: float
    seeds: int  # That both have.
    margin: float
    noise: Noise | None = None  # None where there is too little to judge by.
    folds: int | None = None  # That both have, under cross-validation.
    span: float = inf  # The largest difference that the metric allows.

    @property
    def half_width(self) -> float:
        return self.noise.half_width(self.seeds) if self.noise else inf

    @property
    def interval(self) -> tuple[float, float] | None:
        if self.noise is None:
            return None
        width = self.half_width
        return max(self.mean - width, -self.span), min(self.mean + width, self.span)

    @property
    def outcome(self) -> Outcome:
        low, high = self.interval or (-inf, inf)
        if -self.margin <= low and high <= self.margin:
            return "equivalent"
        return "better" if low > 0 else "worse" if high < 0 else "unresolved"

    @property
    def is_vague(self) -> bool:
        """Whether it has an interval that settles nothing and covers much of the scale."""
        is_wide = isfinite(self.span) and VAGUE < self.half_width < inf
        return is_wide and self.outcome == "unresolved"

    @property
    def seeds_needed(self) -> int | None:
        """How many would settle it if the estimates hold. None if the test set is too small for that."""
        counts = range(self.seeds, max(self.seeds, MOST_SEEDS) + 1)
        return next((n for n in counts if replace(self, seeds=n).outcome != "unresolved"), None)

    @property
    def narrowest(self) -> float | None:
        """The half-width that any number of seeds would leave, or None if that is little less than it is."""
        width = replace(self, seeds=MOST_SEEDS).half_width
        return width if width < 0.8 * self.half_width else None

    def __neg__(self) -> "Difference":
        return replace(self, mean=-self.mean)


def regret_of(is_main: Iterable[Difference]) -> float | None:
    """The most that a method could lose to any rival, from its leads over them. None if one is unjudged."""
    intervals = [lead.interval for lead in is_main]
    return None if None in intervals else max([0.0, *(-interval[0] for interval in intervals if interval)])


def over_folds(
    by_fold: Sequence[float], folds: int, rows: int, level: Level, margin: float, reach: float = 100
) -> Difference:
    """`by_fold` has differences in score, each a mean over seeds, from some or all of the `folds`."""
    mean, count = fmean(by_fold), len(by_fold)
    if count < 2:
        return Difference(mean, 1, margin, folds=count)
    # Nadeau and Bengio (2003) add the ratio of test rows to training rows.
    variance = float(np.var(by_fold, ddof=1)) * (1 / count + 1 / (folds - 1)) + unseen(rows, reach)
    return Difference(mean, 1, margin, Noise(level, variance, count - 1), count)


def over_tasks(by_task: Sequence[Difference], level: Level) -> Difference:
    """The mean of one pair's differences on these tasks, each of which has runs and rows of its own."""
    seeded = [each.seeds for each in by_task if each.folds is None]
    folds = None if seeded else min(each.folds or 0 for each in by_task)
    seeds, span = min(seeded, default=1), max(each.span for each in by_task)
    mean = Difference(fmean(each.mean for each in by_task), seeds, by_task[0].margin, None, folds, span)
    judged = [(each.noise, each.seeds) for each in by_task if each.noise]
    if len(judged) < len(by_task):
        return mean
    lucks, of_rows = zip(*(noise.parts(count) for noise, count in judged), strict=True)
    freedoms = [noise.freedom_per_seed * max(1, count - 1) for noise, count in judged]
    weight = 1 / len(by_task) ** 2
    noise = Noise(
        level,
        weight * sum(noise.of_the_rows for noise, _ in judged),
        satterthwaite(of_rows, [noise.freedom_of_rows for noise, _ in judged]),
        weight * seeds * sum(noise.of_flips / count for noise, count in judged),
        weight * seeds * sum(lucks),
        satterthwaite(lucks, freedoms) / max(1, seeds - 1),
    )
    return replace(mean, noise=noise)


def satterthwaite(variances: Sequence[float], freedoms: Sequence[float]) -> float:
    """The degrees of freedom of a sum of variances."""
    doubt = sum(variance**2 / freedom for variance, freedom in zip(variances, freedoms, strict=True))
    return sum(variances) ** 2 / doubt if doubt else sum(freedoms)


def unseen(rows: int, reach: float) -> float:
    """The variance if one more row favoured each side: agreeing on a few rows does not show a tie."""
    return 2 * (reach / rows) ** 2
