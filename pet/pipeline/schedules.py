"""The orders in which torch's schedules run a step's passes, and how long each takes."""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from pet.config.schema import PipelineSchedule


class StagePass(NamedTuple):
    stage: int
    back: bool
    micro_batch: int


def can_interleave(count: int, processes: int) -> bool:
    """Say whether so many micro-batches make the equal rounds that interleaved 1F1B needs."""
    return count >= processes and count % (count // processes) == 0


def orders(schedule: PipelineSchedule, processes: int, virtual: int, count: int) -> list[list[StagePass]]:
    """List each process's passes over `count` micro-batches."""
    alternates = schedule == "1f1b" and (virtual == 1 or can_interleave(count, processes))
    size = count // (count // processes) if alternates and virtual > 1 else count
    rounds, found = [range(first, first + size) for first in range(0, count, size)], []
    for rank in range(processes):
        own, later = range(rank, processes * virtual, processes), processes - 1 - rank
        forward = deque(StagePass(stage, False, n) for some in rounds for stage in own for n in some)
        backward = [StagePass(stage, True, n) for some in rounds for stage in reversed(own) for n in some]
        if not alternates and virtual > 1:
            backward.sort(reverse=True)
        ahead = (
            len(forward) if not alternates else later if virtual == 1 else (virtual - 1) * size + 2 * later
        )
        order = [forward.popleft() for _ in range(min(ahead, len(forward)))]
        for each in backward:
            order += [forward.popleft(), each] if forward else [each]
        found.append(order)
    return found


def played(
    schedule: PipelineSchedule,
    passes: Sequence[Sequence[float]],
    links: Sequence[Sequence[float]],
    loads: Sequence[float],
    virtual: int = 1,
) -> float:
    """Return when the schedule ends. Each stage and link has a forward and a backward time for all `loads`.

    A transfer keeps the processes at both of its ends busy.
    """
    stages = range(len(passes))
    left = [*map(deque, orders(schedule, len(passes) // virtual, virtual, len(loads)))]
    free = [0.0] * len(left)
    computed: dict[tuple[int, bool, int], float] = {}
    while any(left):
        for rank, order in enumerate(left):
            while order:
                stage, back, number = order[0]
                source, target = (stage + 1, stage - 1) if back else (stage - 1, stage + 1)
                if source in stages and (source, back, number) not in computed:
                    break
                taking, giving = (
                    links[min(stage, other)][back] if other in stages else 0 for other in (source, target)
                )
                start = max(free[rank], computed.get((source, back, number), 0))
                computed[order.popleft()] = end = start + (taking + passes[stage][back]) * loads[number]
                free[rank] = end + giving * loads[number]
    return max(free)
