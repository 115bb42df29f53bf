"""Pooling what several methods' runs on the same rows show about the noise of seeds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import inf
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from pet.study.intervals import Difference, Level, Noise, satterthwaite, unseen

T = TypeVar("T")

# A method that varies more than the pool is likely to vary more still than its few seeds show.
_WEIGHT_OF_EXCESS = 2
# Validation scores that vary less than this share of what the test scores do are not of the same kind.
_LEAST_LIKENESS = 0.25


@dataclass(frozen=True)
class Sample:
    """A sample holds one method's scores, in points that are better when higher."""

    seeds: Sequence[int]
    scores: NDArray[Any]  # [seeds]
    influence: NDArray[Any]  # [seeds, rows]: how far each row, or group of rows, moves each score.
    validation: NDArray[Any] | None = None  # [seeds]: these give test scores a second look at luck.

    @cached_property
    def variance(self) -> float:
        return float(self.scores.var(ddof=1))

    @cached_property
    def flips(self) -> float:
        """Return the variance that comes from rows which one seed gets right and another wrong."""
        return _variances(self.influence)[1]

    def on(self, seeds: Sequence[int]) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return the scores and influences of these seeds."""
        places = slice(None) if seeds == self.seeds else [*map(self.seeds.index, seeds)]
        return self.scores[places], self.influence[places]


@dataclass(frozen=True)
class Panel(Generic[T]):
    samples: Mapping[T, Sample]  # Each has two seeds or more.
    margin: float
    reach: float = 100  # See `Scale.reach`.
    span: float = inf  # See `Difference.span`.
    validation_ratio: float = 0.0  # There are so many validation rows for each of these rows.

    def difference(self, first: T, second: T, level: Level) -> Difference:
        """Compare two methods on the seeds that both have, of which there must be at least two."""
        seeds = [seed for seed in self.samples[first].seeds if seed in self.samples[second].seeds]
        (scores, influence), (others, theirs) = (self.samples[name].on(seeds) for name in (first, second))
        noise = self._noise(influence - theirs, self._luck_of(first) + self._luck_of(second), level)
        return Difference(float((scores - others).mean()), len(seeds), self.margin, noise, span=self.span)

    def leads(self, choice: T) -> dict[T, Difference]:
        level = Level.of_choice(len(self.samples))
        return {rival: self.difference(choice, rival, level) for rival in self.samples if rival != choice}

    def half_width(self, name: T) -> float:
        """Return the half-width of one method's own 95% interval."""
        sample = self.samples[name]
        return self._noise(sample.influence, self._luck_of(name), Level()).half_width(len(sample.seeds))

    def _noise(self, influence: NDArray[Any], luck: float, level: Level) -> Noise:
        (seeds, rows), (between_rows, flips) = influence.shape, _variances(influence)
        flips = min(flips, seeds * between_rows)
        of_the_rows = between_rows - flips / seeds + unseen(rows, self.reach)
        return Noise(level, of_the_rows, rows - 1, flips, luck, self._freedom / (seeds - 1))

    def _luck_of(self, name: T) -> float:
        """Return the variance of a seed that no number of rows would average away.

        Few seeds can't show that it is small, so it is taken for no less than the pool's, or the flips.
        """
        pooled, flips = self._pooled, self.samples[name].flips
        return max(pooled + _WEIGHT_OF_EXCESS * max(0.0, self._variances[name] - pooled) - flips, flips)

    @cached_property
    def _on_validation(self) -> dict[T, float]:
        """Return each method's variance on validation, with the flips rescaled to this number of rows."""
        return {
            name: float(each.validation.var(ddof=1)) + each.flips * (1 - 1 / self.validation_ratio)
            for name, each in self.samples.items()
            if each.validation is not None and self.validation_ratio
        }

    @cached_property
    def _weight_of_validation(self) -> float:
        least = _LEAST_LIKENESS * sum(each.variance for each in self.samples.values())
        is_alike = self._on_validation and sum(self._on_validation.values()) >= least
        return min(0.5, self.validation_ratio / (1 + self.validation_ratio)) if is_alike else 0.0

    @cached_property
    def _variances(self) -> dict[T, float]:
        weight = self._weight_of_validation
        return {
            name: (1 - weight) * each.variance + weight * max(0.0, self._on_validation.get(name, 0.0))
            for name, each in self.samples.items()
        }

    @cached_property
    def _pooled(self) -> float:
        weights = [len(each.seeds) - 1 for each in self.samples.values()]
        return float(np.average([*self._variances.values()], weights=weights))

    @cached_property
    def _freedom(self) -> float:
        """Return the pooled variance's degrees of freedom, which fall as one method dominates it."""
        freedoms = [len(each.seeds) - 1 for each in self.samples.values()]
        flips = [each.flips for each in self.samples.values()]
        sums = np.maximum([*self._variances.values()], flips) * freedoms
        # Validation adds degrees of freedom only as far as its noise is not the luck that both sets share.
        shared = max(0.0, 1 - float(np.mean(flips)) / self._pooled) if self._pooled else 1.0
        weight = self._weight_of_validation
        return satterthwaite(sums.tolist(), freedoms) / (1 - 2 * weight * (1 - weight) * (1 - shared**2))


def contenders(panel: Panel[T], leader: T, among: Sequence[T]) -> list[T]:
    """Return the leader and the rivals that more seeds would help to tell from it, if there are any."""
    leads = panel.leads(leader)
    close = {name for name, lead in leads.items() if lead.outcome == "unresolved" and lead.narrowest}
    return [name for name in among if name in close or name == leader] if close & {*among} else []


def by_group(influence: NDArray[Any], groups: NDArray[Any]) -> NDArray[Any]:
    """Sum one run's influences within each group of rows, on the scale of a mean over groups."""
    sums = np.bincount(groups, influence - influence.mean())
    return sums * len(sums) / len(influence)


def _variances(influence: NDArray[Any]) -> tuple[float, float]:
    """Return the variance that rows give the mean over seeds, and that which flips give one seed."""
    (seeds, rows), means = influence.shape, influence.mean(axis=0)
    within = (influence - means).ravel()
    return float(means.var(ddof=1)) / rows, float(within @ within) / (seeds - 1) / rows**2
