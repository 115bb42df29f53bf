"""`tune`: the same search for a learning rate for every method.

A trial follows the schedule of a full run, and stops at its cut. `experiments/tuning.py` judges the search.
"""

from collections.abc import Callable, Iterable
from math import inf, isclose
from pathlib import Path
from typing import NamedTuple

from pet.config.schema import TRIAL_SEEDS
from pet.errors import UserError
from pet.study.choice import EXTENSIONS
from pet.study.records import RunRecord, read_record

_FACTOR = 3.0
# Two learning rates that are fewer points apart than this get a second seed.
_NEAR = 0.5


class Trial(NamedTuple):
    lr: float
    seed: int


class TrialScore(NamedTuple):
    """This says how a trial did on validation at its cut. Of two scores, the greater is the better."""

    is_sound: bool  # It has neither failed nor collapsed.
    merit: float = -inf  # This is in points.
    fit: float = -inf  # This is minus the loss.


class Search(NamedTuple):
    trials: list[Trial]  # These are the trials that are known so far.
    is_over: bool
    winner: float | None  # This is None until the search is over, or if every trial failed.


class _Waiting(Exception):
    """The search needs a trial that has not ended."""


def search(centre: float, count: int, score: Callable[[Trial], TrialScore | None]) -> Search:
    """Return where the search stands. It keeps no state, so an interrupted sweep finds its place again.

    `score` is None for a trial that has not ended.
    """
    trials: list[Trial] = []

    def run(lrs: Iterable[float], seed: int) -> dict[float, TrialScore]:
        trials.extend(new := [Trial(lr, seed) for lr in lrs])
        found = {trial.lr: each for trial in new if (each := score(trial))}
        if len(found) < len(new):
            raise _Waiting
        return found

    try:
        return Search(trials, True, centre if count == 1 else _winner(centre, count, run))
    except _Waiting:
        return Search(trials, False, None)


def _winner(
    centre: float, count: int, run: Callable[[Iterable[float], int], dict[float, TrialScore]]
) -> float | None:
    def lr_at(power: float) -> float:
        return float(f"{centre * _FACTOR**power:.4g}") if power else centre

    seed, second_seed = TRIAL_SEEDS
    powers = [*range(-(count // 2), (count + 1) // 2)]
    tried = run(map(lr_at, powers), seed)
    for extensions in range(EXTENSIONS + 1):
        best = max(sorted(powers), key=lambda power: tried[lr_at(power)])
        if extensions == EXTENSIONS or min(powers) < best < max(powers):
            break
        powers.append(best - 1 if best == min(powers) else best + 1)
        tried |= run([lr_at(powers[-1])], seed)
    if tried[lr_at(best)].merit == -inf:
        return None

    tried |= run([lr_at(best - 0.5), lr_at(best + 0.5)], seed)
    first, second = sorted(tried, key=tried.__getitem__, reverse=True)[:2]
    if tried[first].is_sound != tried[second].is_sound or tried[first].merit - tried[second].merit >= _NEAR:
        return first
    again = run([first, second], second_seed)
    return max(again, key=lambda lr: [*map(sum, zip(tried[lr], again[lr], strict=True))])


def with_fallbacks(
    winner: float, tried: Iterable[float], breaks_down: Callable[[float], bool]
) -> list[float]:
    """Return the learning rates at which the seeds run: the winner, and a lower one after each breakdown.

    One short trial can be lucky at a learning rate that most seeds don't survive.
    """
    lrs, known = [winner], [*tried]
    while len(lrs) <= EXTENSIONS and breaks_down(lrs[-1]):
        lower = lrs[-1] / _FACTOR
        lrs.append(next((lr for lr in known if isclose(lr, lower, rel_tol=0.01)), float(f"{lower:.4g}")))
    return lrs


def has_broken_down(folder: Path) -> bool:
    """Return whether a full run has diverged, or has ended by giving every validation row the same answer.

    The checkpoint that it keeps can't tell, since that may be the probe's, from before the first step.
    """
    if (run := _record_in(folder)) is None:
        return False
    return bool(run.result.diverged or (run.last_validation and run.last_validation.collapsed))


def trial_score_of(folder: Path) -> TrialScore:
    """Read a trial's standing from its last validation."""
    if (run := _record_in(folder)) and (last := run.last_validation):
        return TrialScore(
            not last.collapsed, run.result.scale_of(run.result.watched).merit(last.score), -last.loss
        )
    return TrialScore(False)


def _record_in(folder: Path) -> RunRecord | None:
    try:
        return read_record(folder)
    except UserError:  # It has failed before it could say so.
        return None
