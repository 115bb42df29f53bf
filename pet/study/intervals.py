"""Whether a difference is real, judged by one interval that counts the seeds and the test rows.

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

ALPHA = 0.05  # This share of reports may claim a difference that is not there.
# Folds pool nothing, so a point is kept back for scores that are not normally distributed.
ALPHA_OF_FOLDS = 0.04
MOST_SEEDS = 100
# An interval that reaches further than this to each side, on a scale of 100, is put in words.
VAGUE = 25

Outcome = Literal["better", "worse", "equivalent", "unresolved"]


class Level(NamedTuple):
    """A level is the chance that one interval misses the true value."""

    alpha: float = ALPHA
    chosen_among: int = 0  # This counts the methods, if the interval is of the one that validation chose.

    @classmethod
    def of_choice(cls, methods: int) -> Self:
        """Give each rival an equal share of the level, and leave one more share for `of_others`."""
        return cls(ALPHA / methods, methods)

    @classmethod
    def of_others(cls, methods: int, pairs: int) -> Self:
        """Divide one share among the pairs without the chosen method."""
        return cls(ALPHA / methods / pairs)

    @classmethod
    def of_folds(cls, methods: int) -> Self:
        """Make the intervals hold for all pairs at once, as a choice over all folds has seen their tests."""
        return cls(ALPHA_OF_FOLDS / (methods * (methods - 1) / 2))


@dataclass(frozen=True)
class Noise:
    """This holds the variances of a score or of a difference, and their degrees of freedom."""

    level: Level
    of_the_rows: float  # This variance would remain with endless seeds.
    freedom_of_rows: float
    of_flips: float = 0.0  # One seed gets this from the rows that it gets right and another seed wrong.
    of_luck: float = 0.0  # This is the rest of one seed's variance.
    freedom_per_seed: float = 1.0  # Each seed but the first adds so many degrees of freedom to the luck.

    def parts(self, seeds: int) -> tuple[float, float]:
        """Return the variance that luck gives a mean over so many seeds, and that which the rows give it."""
        return self.of_luck / seeds, self.of_the_rows + self.of_flips / seeds

    def half_width(self, seeds: int) -> float:
        from scipy.special import stdtrit

        parts = luck, _ = self.parts(seeds)
        freedom = satterthwaite(parts, [self.freedom_per_seed * max(1, seeds - 1), self.freedom_of_rows])
        # As far as luck decides, validation picks the luckiest method, and so in effect tries all pairs.
        # With three seeds the conservative pooled variance covers that, but less so with more.
        tries = 1 + max(0, self.level.chosen_among - 2) / 2 * luck / sum(parts) * max(0.0, 1 - 3 / seeds)
        return float(stdtrit(freedom, 1 - self.level.alpha / tries / 2)) * sqrt(sum(parts))


@dataclass(frozen=True)
class Difference:
    """This is one method's lead over another in points, signed so that above 0 is better."""

    mean: float
    seeds: int  # This counts the seeds that both have.
    margin: float
    noise: Noise | None = None  # It is None if there is too little data to judge by.
    folds: int | None = None  # Under cross-validation, this counts the folds that both have.
    span: float = inf  # The metric allows no larger difference.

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
        """Say whether it has an interval that settles nothing and covers much of the scale."""
        is_wide = isfinite(self.span) and VAGUE < self.half_width < inf
        return is_wide and self.outcome == "unresolved"

    @property
    def seeds_needed(self) -> int | None:
        """Return how many seeds would settle it if the estimates hold. None means too few test rows."""
        counts = range(self.seeds, max(self.seeds, MOST_SEEDS) + 1)
        return next((n for n in counts if replace(self, seeds=n).outcome != "unresolved"), None)

    @property
    def narrowest(self) -> float | None:
        """Return the half-width that any number of seeds would leave, or None if they would help little."""
        width = replace(self, seeds=MOST_SEEDS).half_width
        return width if width < 0.8 * self.half_width else None

    def __neg__(self) -> "Difference":
        return replace(self, mean=-self.mean)


def regret_of(leads: Iterable[Difference]) -> float | None:
    """Return the most that a method with these leads could lose to a rival, or None if one is unjudged."""
    intervals = [lead.interval for lead in leads]
    return None if None in intervals else max([0.0, *(-interval[0] for interval in intervals if interval)])


def over_folds(
    by_fold: Sequence[float], folds: int, rows: int, level: Level, margin: float, reach: float = 100
) -> Difference:
    """Judge the differences in score, each a mean over seeds, from some or all of the `folds`."""
    mean, count = fmean(by_fold), len(by_fold)
    if count < 2:
        return Difference(mean, 1, margin, folds=count)
    # Nadeau and Bengio (2003) add the ratio of test rows to training rows.
    variance = float(np.var(by_fold, ddof=1)) * (1 / count + 1 / (folds - 1)) + unseen(rows, reach)
    return Difference(mean, 1, margin, Noise(level, variance, count - 1), count)


def over_tasks(by_task: Sequence[Difference], level: Level) -> Difference:
    """Average one pair's differences over several tasks, each of which has runs and rows of its own."""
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
    """Return the degrees of freedom of a sum of variances."""
    doubt = sum(variance**2 / freedom for variance, freedom in zip(variances, freedoms, strict=True))
    return sum(variances) ** 2 / doubt if doubt else sum(freedoms)


def unseen(rows: int, reach: float) -> float:
    """Return the variance if one more row favoured each side, as agreeing on a few rows shows no tie."""
    return 2 * (reach / rows) ** 2
