"""From a prepared job to its model, placed on this process's device by the job's strategy."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace

import torch

from pet.artifacts.building import build_model
from pet.artifacts.initial_weights import InitialWeights
from pet.artifacts.manifest import open_artifact
from pet.artifacts.run_weights import RunWeights
from pet.errors import UserError
from pet.hardware.allocator import sparing_memory
from pet.hardware.process_group import SINGLE_PROCESS, ProcessGroup
from pet.job.plan import Plan
from pet.job.preparation import STRATEGIES, Preparation
from pet.job.probe import Probe, fit_probes, start_heads, suited_to_method
from pet.job.untuned import Untuned, score_untuned
from pet.pipeline.batching import rows_per_micro_batch
from pet.pipeline.planning import Planner, Workload
from pet.system.logs import log
from pet.training.micro_batches import MicroBatches
from pet.training.strategies import Strategy


def load_model(
    prepared: Preparation, device: torch.device, group: ProcessGroup = SINGLE_PROCESS, finished: bool = False
) -> tuple[Strategy, list[Probe | None], Untuned]:
    """Return the strategy that holds the model, the frozen model's probes, and the untuned scores.

    If the run has `finished`, the model is the trained one.
    """
    plan, recipe = prepared.plan, prepared.recipe
    if finished:
        artifact = open_artifact(plan.folder, trusted=True)  # The job's own config has named its classes.
        plan.tasks.fitted = artifact.manifest.fitted
        recipe = replace(recipe, initial=InitialWeights(RunWeights(artifact)))
    elif lack := group.broadcast(prepared.shortage):
        if lack.is_certain:
            raise UserError(lack.message)
        log.warning(lack.message)
    micro_batches = MicroBatches.of(
        plan.config.train, plan.hardware.gpu, group.with_backend(plan.hardware.backend, device)
    )
    if plan.hardware.strategy == "pipeline":
        strategy: Strategy = pipeline_planner(prepared, device).strategy(micro_batches)
    else:
        strategy = STRATEGIES[plan.hardware.strategy](micro_batches, device)
    probes = [] if finished else fit_probes(prepared, strategy)
    starts = suited_to_method(prepared, strategy, probes)
    untuned = score_untuned(prepared, strategy, finished)
    model = build_model(recipe, strategy, prepared.of_each_task("train"))
    start_heads(model, plan.tasks, starts, plan.schedule.steps)
    return strategy, probes, untuned


def pipeline_planner(prepared: Preparation, device: torch.device) -> Planner:
    plan, config, hardware = prepared.plan, prepared.plan.config, prepared.plan.hardware
    workload = Workload(
        recipe=replace(prepared.recipe, seed=0, initial=None),
        tasks=plan.tasks,
        train=prepared.of_each_task("train"),
        sampling=replace(plan.schedule.sampling, seed=0),
        limits=MicroBatches.of(config.train, hardware.gpu, SINGLE_PROCESS),
        processes=hardware.processes,
        rows=rows_per_micro_batch(config.train, hardware.processes),
        saves_memory=bool(config.hardware.max_memory_mb),
        device_name=hardware.name,
        threads=hardware.threads,
    )
    return Planner(workload, config, hardware, plan.schedule, device)


def memory_policy(plan: Plan) -> AbstractContextManager[None]:
    """Give freed memory back at once, where passing copies of weights would fragment the heap."""
    makes_copies = plan.hardware.sharded or (plan.model.options.is_low_precision and not plan.hardware.gpu)
    return sparing_memory() if makes_copies else nullcontext()
