"""What a stretch of blocks would cost as a stage, and what a step would take on all the stages."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, chain, pairwise, starmap
from statistics import fmean

from pet.config.schema import PipelineSchedule
from pet.pipeline.profile import Profile
from pet.pipeline.schedules import orders, played

MB = 2**20


@dataclass(frozen=True)
class StageCost:
    """These are the costs in one step of a process's stage, or of all its virtual stages."""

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
    virtual: int = 1  # Each process has so many stages, which are dealt in turn.

    def stage(self, blocks: range, stages_left: int) -> StageCost:
        """Cost a process's only stage. In 1F1B, `stages_left` of its micro-batches are under way."""
        under_way = self.profile.micro_batches
        under_way = min(under_way, stages_left) if self.schedule == "1f1b" else under_way
        return self._together([blocks], under_way * self._kept(blocks))

    def stages(self, cuts: Sequence[int]) -> list[StageCost]:
        """Return each process's costs."""
        stretches, found = self._stretches(cuts), []
        processes = len(stretches) // self.virtual
        for rank, order in enumerate(
            orders(self.schedule, processes, self.virtual, self.profile.micro_batches)
        ):
            kept = accumulate((-1 if back else 1) * self._kept(stretches[stage]) for stage, back, _ in order)
            found.append(self._together(stretches[rank::processes], max(kept)))
        return found

    def _together(self, stretches: Sequence[range], activation_bytes: int) -> StageCost:
        numbers = [*chain(*stretches)]
        own, weights = [self.profile.blocks[number] for number in numbers], self.profile.weights_of(numbers)
        ends = ((*self._across(each.start), *self._across(each.stop)) for each in stretches)
        taken, given_back, given, taken_back = map(sum, zip(*ends, strict=True))
        trained = sum(each.trained for each in weights)
        training = trained * self.bytes_per_trained + sum(each.prepacked_bytes for each in weights)
        memory = sum(each.bytes for each in weights) + taken + taken_back + activation_bytes
        memory += max(training, sum(each.burn_in_bytes for each in weights))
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

    def _stretches(self, cuts: Sequence[int]) -> list[range]:
        return [*starmap(range, pairwise([0, *cuts, len(self.profile.blocks)]))]

    def _kept(self, blocks: range) -> int:
        return sum(self.profile.blocks[number].activation_bytes for number in blocks)

    @property
    def alone_ms(self) -> float:
        """Return the time of a step on one device."""
        return sum(block.alone_ms for block in self.profile.blocks)

    def step_ms(self, cuts: Sequence[int]) -> float:
        """Return the time of a step on these stages, with that in which they wait for each other."""
        blocks = [self.profile.blocks[each.start : each.stop] for each in self._stretches(cuts)]
        passes = [(sum(b.forward_ms for b in own), sum(b.backward_ms for b in own)) for own in blocks]
        links = [[*map(self._transfer_ms, self._across(cut))] for cut in cuts]
        return fmean(
            played(self.schedule, passes, links, loads, self.virtual) for loads in self.profile.loads
        )

    def _across(self, cut: int) -> tuple[int, int]:
        """Return the bytes that go forward, and those that go back."""
        if not 0 < cut < len(self.profile.blocks):
            return 0, 0
        return self.profile.blocks[cut - 1].sent_bytes, self.profile.blocks[cut - 1].returned_bytes

    def _transfer_ms(self, size: int) -> float:
        return size / self.bandwidth / 1e6
