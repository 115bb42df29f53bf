"""What a stretch of blocks would cost as a stage, and what a step would take on all the stages."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean

from pet.config.schema import PipelineSchedule
from pet.pipeline.profile import Profile

MB = 2**20


@dataclass(frozen=True)
class StageCost:
    """These are a stage's costs in one step."""

    blocks: list[str]
    parameters: int
    trained: int
    forward_ms: float
    backward_ms: float
    transfer_ms: float  # This covers both of its ends, and both directions.
    sent_mb: float  # States go to the next stage, and gradients to the one before.
    memory_mb: float  # The libraries' memory is not counted.

    @property
    def total_ms(self) -> float:
        return self.forward_ms + self.backward_ms + self.transfer_ms


@dataclass(frozen=True)
class Costs:
    profile: Profile
    schedule: PipelineSchedule
    bandwidth: float  # This is in GB/s.
    bytes_per_trained: int  # This covers the gradient and the optimizer's state.

    def stage(self, blocks: range, stages_left: int) -> StageCost:
        """Cost a stage. `stages_left` counts it too, and is its micro-batches under way in 1F1B."""
        profile, weights = self.profile, self.profile.weights_of(blocks)
        own = [profile.blocks[number] for number in blocks]
        (taken, given_back), (given, taken_back) = self._across(blocks.start), self._across(blocks.stop)
        under_way = profile.micro_batches
        under_way = min(under_way, stages_left) if self.schedule == "1f1b" else under_way
        trained = sum(each.trained for each in weights)
        training = trained * self.bytes_per_trained + sum(each.prepacked_bytes for each in weights)
        memory = sum(each.bytes for each in weights) + taken + taken_back
        memory += max(training, sum(each.burn_in_bytes for each in weights))
        memory += under_way * sum(block.activation_bytes for block in own)
        return StageCost(
            blocks=[block.name for block in own],
            parameters=sum(each.parameters for each in weights),
            trained=trained,
            forward_ms=sum(block.forward_ms for block in own),
            backward_ms=sum(block.backward_ms for block in own),
            transfer_ms=self._transfer_ms(taken + given_back + given + taken_back),
            sent_mb=(given + given_back) / MB,
            memory_mb=memory / MB,
        )

    def stages(self, cuts: Sequence[int]) -> list[StageCost]:
        ends = pairwise([0, *cuts, len(self.profile.blocks)])
        return [self.stage(range(*pair), len(cuts) + 1 - number) for number, pair in enumerate(ends)]

    @property
    def alone_ms(self) -> float:
        """Return the time of a step on one device."""
        return sum(block.alone_ms for block in self.profile.blocks)

    def step_ms(self, cuts: Sequence[int]) -> float:
        """Return the time of a step on these stages, with that in which they wait for each other."""
        passes = [(stage.forward_ms, stage.backward_ms) for stage in self.stages(cuts)]
        links = [[*map(self._transfer_ms, self._across(cut))] for cut in cuts]
        return fmean(played(self.schedule, passes, links, loads) for loads in self.profile.loads)

    def _across(self, cut: int) -> tuple[int, int]:
        """Return the bytes that go forward, and those that go back."""
        if not 0 < cut < len(self.profile.blocks):
            return 0, 0
        return self.profile.blocks[cut - 1].sent_bytes, self.profile.blocks[cut - 1].returned_bytes

    def _transfer_ms(self, size: int) -> float:
        return size / self.bandwidth / 1e6


def played(
    schedule: PipelineSchedule,
    passes: Sequence[Sequence[float]],
    links: Sequence[Sequence[float]],
    loads: Sequence[float],
) -> float:
    """Return when the schedule ends. Each stage and link has a forward and a backward time for all `loads`.

    A transfer keeps the stages at both of its ends busy.
    """
    count, stages = len(loads), range(len(passes))
    orders = [_order(count, count if schedule == "gpipe" else len(passes) - stage) for stage in stages]
    free = [0.0] * len(passes)
    computed: dict[tuple[int, int, int], float] = {}
    while any(orders):
        for stage in stages:
            while orders[stage]:
                back, number = orders[stage][0]
                source, target = (stage + 1, stage - 1) if back else (stage - 1, stage + 1)
                if source in stages and (source, back, number) not in computed:
                    break
                taking, giving = (
                    links[min(stage, other)][back] if other in stages else 0 for other in (source, target)
                )
                start = max(free[stage], computed.get((source, back, number), 0))
                computed[stage, back, number] = end = start + (taking + passes[stage][back]) * loads[number]
                free[stage] = end + giving * loads[number]
                del orders[stage][0]
    return max(free)


def _order(count: int, ahead: int) -> list[tuple[int, int]]:
    """List a stage's passes, each as 1 if backward and its micro-batch. So many go ahead of any return."""
    order = [(0, number) for number in range(min(ahead, count))]
    for number in range(count):
        order += [(1, number), (0, number + ahead)] if number + ahead < count else [(1, number)]
    return order
