"""A job's pipeline stages: its profile, measured or from the cache, and the cuts that follow from it."""

import gc
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import chain, islice, pairwise
from statistics import fmean
from typing import Any, ClassVar

import torch
from torch import Tensor

from pet.artifacts.building import ModelRecipe, build_model
from pet.config.schema import Config
from pet.data.batches import Batch, Examples
from pet.data.cache import cached
from pet.errors import UserError
from pet.hardware.allocator import give_back_memory, reusing_memory
from pet.hardware.devices import Hardware
from pet.hardware.memory import reset_peak_memory
from pet.hardware.placement import Placement
from pet.hardware.process_group import SINGLE_PROCESS, ProcessGroup
from pet.methods import Method, count
from pet.models.model import Model
from pet.pipeline.batching import balance_for_stages
from pet.pipeline.chain import Chain, block_names
from pet.pipeline.costs import Costs
from pet.pipeline.cuts import given_virtual, numbered, partition_record, read_partition, spelt
from pet.pipeline.profile import Profile
from pet.pipeline.profiler import ProfiledStep, Profiler, weights_by_users
from pet.pipeline.search import fastest_plan
from pet.pipeline.strategy import Pipeline
from pet.system.logs import log
from pet.tasks import Tasks
from pet.terminal.progress import working_on
from pet.training.batching import balance, steps_of
from pet.training.memory_estimate import bytes_per_trained
from pet.training.micro_batches import MicroBatches
from pet.training.schedule import Sampling, TrainingSchedule

_STEPS_TIMED, _STEPS_AVERAGED = 3, 200


@dataclass(frozen=True)
class Workload:
    """This is all that a profile depends on. So one serves all seeds, learning rates and lengths of runs."""

    recipe: ModelRecipe
    tasks: Tasks
    train: Sequence[Examples]
    sampling: Sampling
    limits: MicroBatches
    processes: int
    rows: int  # A pipeline's micro-batch has so many on average.
    saves_memory: bool
    device_name: str
    threads: int


@dataclass(frozen=True)
class Planner:
    workload: Workload
    config: Config
    hardware: Hardware
    schedule: TrainingSchedule
    device: torch.device

    def partition(self) -> dict[str, Any]:
        """Return the contents of `partition.json`, for the given cuts or else for the best."""
        asked, stages, profile = self.config.hardware, self.hardware.processes, self._profile()
        costs = Costs(
            profile, asked.schedule, asked.bandwidth, bytes_per_trained(self.schedule, self.hardware)
        )
        virtual = given_virtual(asked)
        if cuts := numbered(asked, [block.name for block in profile.blocks], stages):
            costs, drop = replace(costs, virtual=virtual or 1), "the cuts"
        else:
            (costs, cuts), drop = (
                fastest_plan(costs, stages, virtual, asked.max_memory_mb),
                "hardware.virtual_stages",
            )
        needed = max(stage.memory_mb for stage in costs.stages(cuts))
        if asked.max_memory_mb and needed > asked.max_memory_mb:
            raise UserError(
                f"These cuts need {needed:,.0f} MB in a stage, and hardware.max_memory_mb is "
                f"{asked.max_memory_mb:g}. Drop {drop}, and pet looks for some that fit."
            )
        return partition_record(costs, cuts, self._planned_for())

    def strategy(self, micro_batches: MicroBatches) -> Pipeline:
        """Have the main process plan the cuts, if that is needed, while the others keep still."""
        asked, group = self.config.hardware, micro_batches.group
        names = block_names(self.workload.recipe.loader.meta_model())
        cuts = numbered(asked, names, self.hardware.processes)
        if asked.partition:
            then, now = read_partition(asked.partition).get("planned_for"), self._planned_for()
            if changed := [key for key in now if isinstance(then, dict) and then.get(key) != now[key]]:
                log.warning(
                    f"{asked.partition} was planned for another {' and '.join(changed)}. Using its cuts."
                )
        if cuts is None or asked.max_memory_mb:
            try:
                outcome: Any = self.partition() if group.is_main else None
            except UserError as error:
                outcome = error
            if isinstance(outcome := group.broadcast(outcome), UserError):
                raise outcome
            cuts = [*map(names.index, outcome["cuts"])]
            log.info(f"Expecting {outcome['speedup']:.2f} times the speed of one process.")
            reset_peak_memory(self.hardware.device)
        stages = [names[start:stop] for start, stop in pairwise([0, *cuts, len(names)])]
        held = (spelt([*chain(*stages[rank :: group.size])]) for rank in range(group.size))
        log.info(f"Stages: {' | '.join(held)}")
        return Pipeline(
            micro_batches, self.device, cuts, asked.schedule, self.workload.rows, self.workload.saves_memory
        )

    def _planned_for(self) -> dict[str, Any]:
        recipe = self.workload.recipe
        return {
            "model": recipe.loader.pretrained.name,
            "method": recipe.method.options(),
            "task": self.config.task.name,
            "max_length": recipe.loader.max_length,
            "batch_size": self.config.train.batch_size,
            "micro_batch_size": self.workload.rows,
            "device": self.hardware.name,
            "precision": self.hardware.precision,
            "schedule": self.config.hardware.schedule,
        }

    def _profile(self) -> Profile:
        began, config = time.time(), self.config
        values = cached(config.data.cache_dir, _measure, self.workload, self.device.type, anew=config.force)
        if values["measured_at"] < began:
            log.info("The profile is from the cache. force=true measures again.")
        return Profile.from_plain(values)


@dataclass
class _OnHost:
    """This places a model for the profiler, which moves each block to the device only while it runs."""

    device: torch.device
    group: ProcessGroup = SINGLE_PROCESS
    splits_model: ClassVar[bool] = True

    def apply(self, model: Model, method: Method) -> None:
        reach = method.reach(model)
        bytes_each = 4 * method.extra_parameters(model) / max(1, count(reach))
        self.burn_in: dict[Tensor, float] = {weight: bytes_each * weight.numel() for weight in reach.values()}
        method.skip_to_last_phase(model)
        model.train_only([*method.parameters(model).values(), *model.always_trained().values()])
        self.chain = Chain(model.passes)
        placement = Placement(model, method.parameters(model).values(), self.device)
        placement.convert(model.parameters())
        for tensor in (*model.buffers(), *({*model.parameters()} - {*self.chain.users()})):
            placement.move(tensor)


def _measure(workload: Workload, device: str) -> dict[str, Any]:
    with working_on("Profiling"), reusing_memory():
        profile = asdict(_profiled(workload, _OnHost(torch.device(device))))
    gc.collect()
    torch.cuda.empty_cache()
    give_back_memory()
    return profile | {"measured_at": time.time()}


def _profiled(workload: Workload, host: _OnHost) -> Profile:
    method, limits = replace(workload.recipe.method), workload.limits
    model = build_model(replace(workload.recipe, method=method), host, samples=None).train()
    log.info(f"Profiling {len(host.chain.blocks)} blocks on {1 + _STEPS_TIMED} real batches.")

    def loss(batch: Batch) -> Tensor:
        return workload.tasks[batch.task_index].training_loss(model, batch)

    steps = _typical_steps(workload, model, host.device)
    with ExitStack() as stack:
        if keeps_copies := method.keeps_weights_frozen and not workload.saves_memory:
            stack.enter_context(
                model.prepacked(round(fmean(len(b.ids) for step in steps for b in step.staged)))
            )
        weights = weights_by_users(model, host.chain, host.burn_in)
        if keeps_copies and limits.take_whole(workload.sampling.rows_per_step):
            stack.enter_context(model.prepacked(len(steps[0].alone[0].ids)))
        return limits.attempt(partial(Profiler(host.chain, loss, host.device).profile, steps, weights))


def _typical_steps(workload: Workload, model: Model, device: torch.device) -> list[ProfiledStep]:
    """Take those of the first steps that are nearest to the average in size."""
    train, limits = workload.train, workload.limits
    steps = islice(steps_of(workload.tasks, train, workload.sampling), _STEPS_AVERAGED)
    sized = [(int(train[index].tokens.lengths[[*rows]].sum()), train[index], rows) for index, rows in steps]
    mean, typical = fmean(size for size, _, _ in sized), []
    for size, examples, rows in sorted(sized, key=lambda step: abs(step[0] - mean))[: 1 + _STEPS_TIMED]:
        sequences = {row: examples.tokens.size_of(row).sequences for row in rows}
        shards = balance_for_stages(
            workload.processes, model, workload.rows, limits.tokens, examples.tokens, rows
        )
        work = [model.passes.tokens_in([sequences[row] for row in shard]) for shard in shards]
        [whole] = balance(rows, examples.tokens.lengths, 1, model.passes.pads)
        alone = examples.batch(whole, device).split(limits.cut(model, [sequences[row] for row in whole]))
        staged = [examples.batch(shard, device) for shard in shards]
        typical.append(ProfiledStep(staged, [*alone], [each / sum(work) for each in work], size / mean))
    return typical
