"""A job's pipeline stages: its profile, measured or from the cache, and the cuts that follow from it."""

import gc
from contextlib import ExitStack
from dataclasses import asdict, replace
from functools import partial
from importlib.metadata import version
from itertools import islice
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from pet.artifacts.saved_weights import attach
from pet.data.batches import Batch
from pet.data.cache import cached_value
from pet.errors import UserError
from pet.hardware.allocator import give_back_memory, reusing_memory
from pet.hardware.memory import reset_peak_memory
from pet.hardware.placement import Placement
from pet.hardware.process_group import SINGLE_PROCESS, ProcessGroup
from pet.job.preparation import Preparation
from pet.methods import count
from pet.models.model import Model
from pet.models.storage import DTYPES
from pet.pipeline.costs import Costs
from pet.pipeline.cuts import partition_record, read_partition, spelt
from pet.pipeline.profile import Profile
from pet.pipeline.profiler import ProfiledStep, Profiler, weights_by_users
from pet.pipeline.search import fastest_cuts
from pet.system.logs import log
from pet.terminal.progress import working_on
from pet.training.batching import balance, balance_for_stages, steps_of
from pet.training.memory_estimate import bytes_per_trained
from pet.training.micro_batches import MicroBatches

# Rises when profiling or pet's speed changes, so that older profiles in the cache go unused.
_METHOD = 1
_STEPS_TIMED, _STEPS_AVERAGED = 3, 200


def partition(prepared: Preparation, device: torch.device) -> dict[str, Any]:
    """The contents of `partition.json`, for the given cuts or else for the best."""
    plan, asked = prepared.plan, prepared.plan.config.hardware
    profile = _profile(prepared, device)
    costs = Costs(profile, asked.schedule, asked.bandwidth, bytes_per_trained(plan.schedule, plan.hardware))
    cuts = prepared.cuts or fastest_cuts(costs, plan.hardware.processes, asked.max_memory_mb)
    needed = max(stage.memory_mb for stage in costs.stages(cuts))
    if asked.max_memory_mb and needed > asked.max_memory_mb:
        raise UserError(
            f"These cuts need {needed:,.0f} MB in a stage, and hardware.max_memory_mb is "
            f"{asked.max_memory_mb:g}. Drop the cuts, and pet looks for some that fit."
        )
    return partition_record(costs, cuts, _planned_for(prepared))


def cuts_for(prepared: Preparation, device: torch.device, group: ProcessGroup) -> list[int]:
    """The leader plans, if that is needed, while the others keep still."""
    asked, cuts, names = prepared.plan.config.hardware, prepared.cuts, prepared.blocks
    if asked.partition:
        then, now = read_partition(asked.partition).get("planned_for"), _planned_for(prepared)
        if changed := [key for key in now if isinstance(then, dict) and then.get(key) != now[key]]:
            log.warning(f"{asked.partition} was planned for another {' and '.join(changed)}. Using its cuts.")
    if cuts is None or asked.max_memory_mb:
        try:
            outcome: Any = partition(prepared, device) if group.is_main else None
        except UserError as error:
            outcome = error
        if isinstance(outcome := group.broadcast(outcome), UserError):
            raise outcome
        cuts = [*map(names.index, outcome["cuts"])]
        log.info(f"Expecting {outcome['speedup']:.2f} times the speed of one process.")
        reset_peak_memory(prepared.plan.hardware.device)
    log.info(
        f"Stages: {' | '.join(spelt(names[a:b]) for a, b in zip([0, *cuts], [*cuts, None], strict=True))}"
    )
    return cuts


def _planned_for(prepared: Preparation) -> dict[str, Any]:
    plan, asked = prepared.plan, prepared.plan.config.hardware
    return {
        "model": plan.pretrained.name,
        "method": plan.method.options(),
        "task": plan.config.task.name,
        "max_length": plan.config.data.length,
        "batch_size": plan.schedule.batch_size,
        "micro_batch_size": plan.pipeline_rows,
        "device": plan.hardware.name,
        "precision": plan.hardware.precision,
        "schedule": asked.schedule,
    }


def _profile(prepared: Preparation, device: torch.device) -> Profile:
    """One profile serves all seeds, rates and lengths of training."""
    plan, config = prepared.plan, prepared.plan.config
    train = config.train
    key = [
        *("profile", _METHOD, version("torch"), version("transformers")),
        {name: plan.spec[name] for name in ("task", "data", "model", "method", "precision", "sources")},
        [train.batch_size, train.duplicates, train.sampler, train.micro_batch_size, plan.pipeline_rows],
        [train.max_tokens, train.activation_checkpointing, config.hardware.packing],
        [plan.hardware.name, plan.hardware.threads, config.hardware.max_memory_mb is None],
    ]
    measured: list[bool] = []

    def measure() -> dict[str, Any]:
        measured.append(True)
        log.info(f"Profiling {len(prepared.blocks)} blocks on {1 + _STEPS_TIMED} real batches.")
        with working_on("Profiling"), reusing_memory():
            profile = asdict(_measured(prepared, device))
        gc.collect()
        torch.cuda.empty_cache()
        give_back_memory()
        return profile

    profile = Profile.from_plain(cached_value(config.data.cache_dir, key, measure, anew=config.force))
    if not measured:
        log.info("The profile is from the cache. force=true measures again.")
    return profile


def _measured(prepared: Preparation, device: torch.device) -> Profile:
    plan, config = prepared.plan, prepared.plan.config
    model = prepared.loader.load(config.seed, head_follows=True, as_stored=prepared.as_stored)
    method = replace(plan.method)
    attach(method, model, config.seed)
    reach = method.reach(model)
    per_value = 4 * method.extra_parameters(model) / max(1, count(reach))
    burn_in: dict[Tensor, float] = {weight: per_value * weight.numel() for weight in reach.values()}
    method.skip_to_last_phase(model)
    model.train_only([*method.parameters(model).values(), *model.always_trained().values()])
    model.pack(prepared.packs, device, DTYPES[plan.hardware.precision])
    if config.train.activation_checkpointing:
        model.checkpoint_activations()
    chain = model.train().as_chain()
    placement = Placement(model, method.parameters(model).values(), device)
    placement.convert(model.parameters())
    for tensor in (*model.buffers(), *({*model.parameters()} - {*chain.users()})):
        placement.move(tensor)
    narrow = plan.hardware.precision != "fp32"

    def loss(batch: Batch) -> Tensor:
        task = plan.tasks[batch.part]
        with torch.autocast(device.type, DTYPES[plan.hardware.precision] if narrow else None, narrow):
            return task.loss(model(batch).float(), task.labels_in(batch))

    limits = MicroBatches.of(config.train, plan.hardware.gpu, SINGLE_PROCESS)
    samples = _samples(prepared, model, limits, device)
    with ExitStack() as stack:
        keeps_copies = not method.acts_between_steps and not config.hardware.max_memory_mb
        tokens = fmean(len(batch.ids) for sample in samples for batch in sample.staged)
        stack.enter_context(model.prepacked(round(tokens) * keeps_copies))
        weights = weights_by_users(model, chain, burn_in)
        if keeps_copies and limits.take_whole(plan.schedule.batch_size * plan.schedule.duplicates):
            stack.enter_context(model.prepacked(len(samples[0].alone[0].ids)))
        return limits.attempt(partial(Profiler(chain, loss, device).profile, samples, weights))


def _samples(
    prepared: Preparation, model: Model, limits: MicroBatches, device: torch.device
) -> list[ProfiledStep]:
    """Of the first steps, those that are nearest to the average in size."""
    plan, train = prepared.plan, prepared.of_each_task("train")
    steps = [*islice(steps_of(plan.tasks, train, replace(plan.schedule, seed=0)), _STEPS_AVERAGED)]
    lengths = [examples.tokens.lengths for examples in train]
    sizes = [int(lengths[part][[*rows]].sum()) for part, rows in steps]
    mean, samples = fmean(sizes), []
    for size, (part, rows) in sorted(zip(sizes, steps, strict=True), key=lambda pair: abs(pair[0] - mean))[
        : 1 + _STEPS_TIMED
    ]:
        examples = train[part]
        sequences = {row: examples.tokens.sizes_of(row).sequences for row in rows}
        shards = balance_for_stages(model, plan.pipeline_rows, limits.tokens, examples.tokens, rows)
        work = [model.tokens_in([sequences[row] for row in shard]) for shard in shards]
        [whole] = balance(rows, lengths[part], 1, model.pads)
        alone = examples.batch(whole, device).split(limits.cut(model, [sequences[row] for row in whole]))
        staged = [examples.batch(shard, device) for shard in shards]
        samples.append(ProfiledStep(staged, [*alone], [each / sum(work) for each in work], size / mean))
    return samples
