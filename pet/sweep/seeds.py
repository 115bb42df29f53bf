"""`max_seeds`: further seeds for the methods that validation can't tell from the leader."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from pet.study.choice import choose
from pet.study.evidence import panel_of
from pet.study.panel import contenders
from pet.study.records import RunRecord

T = TypeVar("T")


def further_seeds(
    runs: Mapping[T, Mapping[int, RunRecord]],
    given: Sequence[int],
    most: int,
    margin: float,
    has_ended: Callable[[T, int], bool],
) -> dict[T, list[int]]:
    """Return the seeds that each row has earned so far. `runs` are each row's finished runs, by seed.

    It keeps no state, and goes through the rounds again, so an interrupted sweep finds its place.
    """
    further: dict[T, list[int]] = {name: [] for name in runs}
    active = [*runs]
    for seed in range(max(given) + 1, max(given) + 1 + most - len(given)):
        if not all(has_ended(name, earlier) for name in active for earlier in further[name]):
            break
        seeds = {name: [*given, *own] for name, own in further.items()}
        # A row with a failed run gets no more.
        whole = {name: [runs[name][n] for n in own] for name, own in seeds.items() if {*own} <= {*runs[name]}}
        active = _still_close(whole, [name for name in active if name in whole], margin)
        for name in active:
            further[name].append(seed)
    return further


def _still_close(runs: Mapping[T, Sequence[RunRecord]], active: list[T], margin: float) -> list[T]:
    if len(active) < 2:
        return []
    if len(runs[active[0]]) < 2:
        return active
    leader, panel = choose({name: runs[name] for name in active}), panel_of(runs, "validation", margin)
    return contenders(panel, leader, active) if leader is not None and leader in panel.samples else []
