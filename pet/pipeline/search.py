"""The exact search for the cuts, by dynamic programming."""

import math
from collections.abc import Callable
from functools import cache
from operator import attrgetter

from pet.errors import UserError
from pet.pipeline.costs import Costs, StageCost

_Cutting = tuple[list[float], list[int]]
"""A cutting has the stages' costs from the highest down, and the cuts."""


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
