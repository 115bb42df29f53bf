"""`tune`: the same search for a learning rate for every method."""

from collections.abc import Callable, Iterable
from math import inf
from pathlib import Path
from typing import NamedTuple

from pet.config.schema import TRIAL_SEEDS
from pet.errors import UserError
from pet.metrics import scale_of
from pet.study.choice import EXTENSIONS
from pet.study.records import read_record

_FACTOR = 3.0
_CLEAR = 2.0
_NEAR = 0.5


class Trial(NamedTuple):
    lr: float
    seed: int
    stops_at_cut: bool


class Standing(NamedTuple):
    """How a trial did on validation. Of two, the greater is the better."""

    is_sound: bool  # It has neither failed nor collapsed.
    merit: float = -inf  # In points.
    fit: float = -inf  # Minus the loss.


class Search(NamedTuple):
    trials: list[Trial]  # As far as they are known now. One that goes on is there twice.
    is_over: bool
    winner: float | None  # None until it is over, or if every trial failed.


class _Waiting(Exception):
    pass


def search(centre: float, count: int, standing: Callable[[Trial], Standing | None]) -> Search:
    """Where the search stands. It keeps no state, so an interrupted sweep finds its place again.

    `standing` is None for a trial that has not ended.
    """
    trials: list[Trial] = []

    def run(rates: Iterable[float], seed: int, stops_at_cut: bool) -> dict[float, Standing]:
        trials.extend(new := [Trial(lr, seed, stops_at_cut) for lr in rates])
        found = {trial.lr: each for trial in new if (each := standing(trial))}
        if len(found) < len(new):
            raise _Waiting
        return found

    try:
        return Search(trials, True, centre if count == 1 else _winner(centre, count, run))
    except _Waiting:
        return Search(trials, False, None)


def _winner(centre, count, run):
    def rate(power: float) -> float:
        return float(f"{centre * _FACTOR**power:.4g}") if power else centre

    first, second = TRIAL_SEEDS
    powers = [*range(-(count // 2), (count + 1) // 2)]
    early = run(map(rate, powers), first, True)
    for extensions in range(EXTENSIONS + 1):
        best = max(sorted(powers), key=lambda power: early[rate(power)])
        if extensions == EXTENSIONS or min(powers) < best < max(powers):
            break
        powers.append(best - 1 if best == min(powers) else best + 1)
        early |= run([rate(powers[-1])], first, True)
    if early[rate(best)].merit == -inf:
        return None
    early |= run([rate(best - 0.5), rate(best + 0.5)], first, True)
    two = sorted(early, key=early.__getitem__, reverse=True)[:2]
    late = run(two, first, False)
    return max(late, key=late.__getitem__)


def standing_of(folder: Path, trial: Trial) -> Standing:
    """Only validation is looked at."""
    try:
        run = read_record(folder)
    except UserError:  # It has failed before it could say so.
        return Standing(False)
    if trial.stops_at_cut and (early := run.at_cut):
        return Standing(not early.collapsed, scale_of(run.result.watched).merit(early.score), -early.loss)
    if run.result.finished and not trial.stops_at_cut:
        merit = scale_of(run.result.metric).merit(run.result.score("validation"))
        return Standing(True, merit, -run.result.metrics["validation"]["loss"])
    return Standing(False)
