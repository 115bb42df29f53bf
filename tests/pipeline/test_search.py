"""The costs of stages and the search for the cuts, on made-up profiles."""

import math
import re
from dataclasses import replace
from itertools import combinations, product
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.distributed.pipelining import ScheduleInterleaved1F1B, ScheduleLoopedBFS

from pet.errors import UserError
from pet.pipeline.costs import MB, Costs
from pet.pipeline.profile import BlockProfile, Profile, Weights
from pet.pipeline.schedules import can_interleave, orders, played
from pet.pipeline.search import fastest_cuts, fastest_plan


def block(forward=1, backward=2, kept=0, sent=0, returned=0):
    return BlockProfile("block", forward, backward, forward + backward, kept * MB, sent * MB, returned * MB)


def weights(blocks, size, trained=0):
    return Weights(blocks, size * MB // 4, trained * MB // 4, size * MB, 0, 0)


def costs_of(blocks, held=(), schedule="1f1b", bandwidth=12, micro_batches=4):
    return Costs(Profile(blocks, held, [[1 / micro_batches] * micro_batches]), schedule, bandwidth, 12)


@st.composite
def problems(draw):
    small = st.integers(0, 30)
    blocks = draw(st.lists(st.builds(block, small, small, small, small, small), min_size=1, max_size=8))
    held = [weights([number], draw(small), draw(small)) for number in range(len(blocks))]
    held.append(weights([0, len(blocks) - 1], draw(small)))
    schedule, bandwidth = draw(st.sampled_from(["1f1b", "gpipe"])), draw(st.sampled_from([0.1, 1, 12]))
    costs = costs_of(blocks, held, schedule, bandwidth, draw(st.integers(1, 6)))
    return costs, draw(st.integers(1, len(blocks))), draw(st.none() | st.integers(50, 900))


@settings(max_examples=300)
@given(problems())
def test_the_search_finds_what_trying_every_cut_does(problem):
    costs, stages, cap = problem

    def every_cut(count):
        return [costs.stages(cuts) for cuts in combinations(range(1, len(costs.profile.blocks)), count - 1)]

    def times(cut):
        return sorted((stage.total_ms for stage in cut), reverse=True)

    def memory(cut):
        return max(stage.memory_mb for stage in cut)

    if fitting := [cut for cut in every_cut(stages) if memory(cut) <= (cap or math.inf)]:
        found = costs.stages(fastest_cuts(costs, stages, cap))
        assert (found in fitting, times(found)) == (True, min(map(times, fitting)))
        return
    with pytest.raises(UserError) as refusal:
        fastest_cuts(costs, stages, cap)
    assert f"max_memory_mb={math.ceil(min(map(memory, every_cut(stages))))} would fit" in str(refusal.value)
    counts = range(1, len(costs.profile.blocks) + 1)
    enough = [str(count) for count in counts if min(map(memory, every_cut(count))) <= cap]
    assert re.findall(r"hardware.processes=(\d+)", str(refusal.value)) == enough[:1]


def test_a_stages_costs_by_hand():
    blocks = [block(kept=1, sent=10), block(kept=2, sent=20, returned=20), block(kept=4), block(kept=8)]
    held = [weights([0, 3], 100), weights([1], 7, trained=2), weights([2, 3], 50)]
    first, middle, last = costs_of(blocks, held, bandwidth=2 * MB / 1e6).stages([1, 2])
    assert [stage.transfer_ms for stage in (first, middle, last)] == pytest.approx([5, 25, 20])
    assert [stage.sent_mb for stage in (first, middle, last)] == [10, 20, 20]
    assert (last.forward_ms, last.backward_ms, last.total_ms) == pytest.approx((2, 4, 26))
    # Weights, three more values for each that trains, what it receives, and the micro-batches under way.
    assert [stage.memory_mb for stage in (first, middle, last)] == [
        100 + 3,
        7 + 6 + 30 + 2 * 2,
        150 + 20 + 12,
    ]
    assert costs_of(blocks, held, "gpipe").stages([1, 2])[2].memory_mb == 150 + 20 + 4 * 12


def test_frozen_blocks_and_slow_links_move_the_cut():
    assert fastest_cuts(costs_of([block()] * 8), 2, None) == [4]
    assert fastest_cuts(costs_of([block(backward=0)] * 6 + [block()] * 2), 2, None) == [6]
    narrow_at_3 = [block(sent=1 if number == 2 else 10) for number in range(8)]
    assert [fastest_cuts(costs_of(narrow_at_3, bandwidth=rate), 2, None) for rate in (12, 1)] == [[4], [3]]


@pytest.mark.parametrize("schedule", ["1f1b", "gpipe"])
@pytest.mark.parametrize(("stages", "count"), [(1, 3), (2, 1), (2, 8), (3, 2), (4, 6)])
def test_equal_stages_have_the_textbook_bubble(schedule, stages, count):
    costs = costs_of([block()] * 12, schedule=schedule, micro_batches=count)
    cuts = [*range(12 // stages, 12, 12 // stages)]
    assert costs.alone_ms / costs.step_ms(cuts) == pytest.approx(stages * count / (count + stages - 1))


def test_unequal_stages_loads_and_transfers_by_hand():
    # Forward: 0-1, 1-2 on the first and 1-4, 4-7 on the second. Backward: 7-8, 8-9 and then 8-10, 10-12.
    assert played("gpipe", [(1, 2), (3, 1)], [(0, 0)], [1, 1]) == 12
    # The second goes 1-4, 4-5, 5-8, 8-9, and the first returns at 5-7 and 9-11.
    assert played("1f1b", [(1, 2), (3, 1)], [(0, 0)], [1, 1]) == 11
    assert played("1f1b", [(1, 2), (3, 1)], [(5, 7)], [0.5]) == (1 + 5 + 3 + 1 + 7 + 2) / 2


@pytest.mark.parametrize("schedule", ["1f1b", "gpipe"])
def test_the_orders_of_virtual_stages_are_torchs(schedule):
    for processes, virtual, count in product((2, 3), (2, 3), range(1, 10)):
        stages = [
            SimpleNamespace(
                stage_index=n * processes, num_stages=virtual * processes, group_size=processes, group_rank=0
            )
            for n in range(virtual)
        ]
        alternates = schedule == "1f1b" and can_interleave(count, processes)
        theirs = (ScheduleInterleaved1F1B if alternates else ScheduleLoopedBFS)(stages, count).pipeline_order
        assert [
            [f"{s}{'FB'[back]}{n}" for s, back, n in own]
            for own in orders(schedule, processes, virtual, count)
        ] == [[str(action) for action in own if action] for own in theirs.values()]


@pytest.mark.parametrize(("processes", "virtual", "count"), [(2, 2, 4), (2, 3, 2), (3, 4, 6)])
def test_virtual_stages_divide_the_bubble_by_their_number(processes, virtual, count):
    costs = replace(costs_of([block()] * 12, micro_batches=count), virtual=virtual)
    cuts = [*range(size := 12 // processes // virtual, 12, size)]
    expected = processes * count / (count + (processes - 1) / virtual)
    assert costs.alone_ms / costs.step_ms(cuts) == pytest.approx(expected)


def test_the_planner_takes_virtual_stages_only_where_they_gain_and_fit():
    def chosen(sent=0, cap=None, given=None):
        costs, cuts = fastest_plan(costs_of([block(kept=1, sent=sent)] * 8, bandwidth=1), 2, given, cap)
        return costs.virtual, cuts, [stage.memory_mb for stage in costs.stages(cuts)]

    # Five passes through two blocks are under way on the first device, and three on the second.
    assert chosen() == (2, [2, 4, 6], [10, 6])
    assert chosen(cap=8) == chosen(given=1) == (1, [4], [8, 4])
    assert (chosen(sent=3)[0], chosen(sent=3, given=2)[0]) == (1, 2)
