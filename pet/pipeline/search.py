"""The search for the cuts: exact for one stage to a process, and by moving cuts for virtual stages."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from itertools import pairwise
from operator import attrgetter

from pet.errors import UserError
from pet.pipeline.costs import Costs, StageCost

_MOST_VIRTUAL = 4
_LEAST_GAIN = 1.03  # Each further stage has costs that the profile leaves out.

_Cutting = tuple[list[float], list[int]]
"""A cutting has the stages' costs from the highest down, and the cuts."""


def fastest_plan(
    costs: Costs, processes: int, virtual: int | None, max_memory_mb: float | None
) -> tuple[Costs, list[int]]:
    """Find the cuts for so many virtual stages, or for the best number. The costs say which that is."""
    if virtual and virtual > 1:
        costs = replace(costs, virtual=virtual)
        return costs, _interleaved_cuts(costs, processes, max_memory_mb)
    best = costs, fastest_cuts(costs, processes, max_memory_mb)
    # A stage without a layer would hand its states on for nothing.
    room = (len(costs.profile.blocks) - 2) // processes
    most = 1 if virtual or processes == 1 else min(_MOST_VIRTUAL, room)
    to_beat = costs.step_ms(best[1]) / _LEAST_GAIN
    for more in (replace(costs, virtual=count) for count in range(2, most + 1)):
        cuts = _interleaved_cuts(more, processes, max_memory_mb)
        if not _excess(more, cuts, max_memory_mb) and (ms := more.step_ms(cuts)) < to_beat:
            best, to_beat = (more, cuts), ms / _LEAST_GAIN
    return best


def _interleaved_cuts(costs: Costs, processes: int, max_memory_mb: float | None) -> list[int]:
    """Start from equal stages, and move one cut at a time while that saves memory beyond the cap, or time."""

    def badness(cuts: list[int]) -> tuple[float, float]:
        return _excess(costs, cuts, max_memory_mb), costs.step_ms(cuts)

    cuts, blocks = fastest_cuts(costs, processes * costs.virtual, None), len(costs.profile.blocks)
    while True:
        moved = ([*cuts[:n], cut + by, *cuts[n + 1 :]] for n, cut in enumerate(cuts) for by in (-1, 1))
        valid = [each for each in moved if all(a < b for a, b in pairwise([0, *each, blocks]))]
        if (better := min([cuts, *valid], key=badness)) is cuts:
            return cuts
        cuts = better


def _excess(costs: Costs, cuts: list[int], max_memory_mb: float | None) -> float:
    return sum(max(0, each.memory_mb - max_memory_mb) for each in costs.stages(cuts)) if max_memory_mb else 0


def fastest_cuts(costs: Costs, stages: int, max_memory_mb: float | None) -> list[int]:
    """Find the cuts with the fastest slowest stage. Ties go by the second slowest, and so on."""
    cap, blocks = max_memory_mb or math.inf, len(costs.profile.blocks)
    fastest = _search(costs, attrgetter("total_ms"), cap)
    if found := fastest(0, stages):
        return found[1]
    smallest = _search(costs, attrgetter("memory_mb"), math.inf)(0, stages)
    assert smallest
    enough = next((count for count in range(1, blocks + 1) if fastest(0, count)), None)
    more = (
        f"hardware.processes={enough} would meet this cap" if enough else "no number of stages meets this cap"
    )
    raise UserError(
        f"No cut into {stages} stages meets hardware.max_memory_mb={cap:g}. "
        f"hardware.max_memory_mb={math.ceil(smallest[0][0])} would fit, and {more}. "
        "To need less, see train.micro_batch_size, train.activation_checkpointing and model.dtype."
    )


def _search(
    costs: Costs, value: Callable[[StageCost], float], cap: float
) -> Callable[[int, int], _Cutting | None]:
    blocks = len(costs.profile.blocks)

    @cache
    def best(start: int, stages: int) -> _Cutting | None:
        """Cut the blocks from `start` on."""
        options = []
        for stop in range(start + 1, blocks - stages + 2) if stages > 1 else [blocks]:
            stage = costs.stage(range(start, stop), stages)
            if stage.memory_mb <= cap and (rest := best(stop, stages - 1) if stages > 1 else ([], [])):
                cuts = [stop, *rest[1]] if stages > 1 else []
                options.append((sorted([value(stage), *rest[0]], reverse=True), cuts))
        return min(options, default=None)

    return best
