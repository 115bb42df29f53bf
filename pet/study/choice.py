"""Choosing on validation among learning rates or methods, for the sweep and the report alike."""

from collections import Counter
from collections.abc import Iterable, Mapping
from statistics import fmean
from typing import TypeVar

from pet.runs.result import Repeat
from pet.study.records import RunRecord

T = TypeVar("T")

# `tune` may add this many learning rates to those that it is asked for.
EXTENSIONS = 2


def choose(candidates: Mapping[T, Iterable[RunRecord]]) -> T | None:
    """Return the candidate with the best mean validation score, or None if no run has finished.

    Only the seeds and folds that all have are counted. A run that diverged loses, and one that failed
    otherwise is ignored. Ties go to the lower loss, and then to the first candidate.
    """
    by_seed = {
        name: {run.result.repeat: run for run in runs if run.result.finished or run.result.diverged}
        for name, runs in candidates.items()
    }
    by_seed = {name: runs for name, runs in by_seed.items() if any(r.result.finished for r in runs.values())}
    seeds = shared_seeds(by_seed.values())

    def standing(name: T) -> tuple[float, ...]:
        results = [by_seed[name][seed].result for seed in seeds]
        merits = [r.merit("validation") for r in results if r.finished]
        # Rounding lets equal counts of right answers tie however they are spread over the seeds.
        return len(merits), *(round(fmean(column), 12) for column in zip(*merits, strict=True))

    return max((name for name, runs in by_seed.items() if seeds <= {*runs}), key=standing, default=None)


def shared_seeds(seeds_of_each: Iterable[Iterable[Repeat]]) -> set[Repeat]:
    """Return the seeds that all have, or else the commonest seed, which excludes those that lack it."""
    sets = [set(seeds) for seeds in seeds_of_each]
    counts = Counter(seed for seeds in sets for seed in sorted(seeds))
    shared = {seed for seed, count in counts.items() if count == len(sets)}
    return shared or {seed for seed, _ in counts.most_common(1)}
