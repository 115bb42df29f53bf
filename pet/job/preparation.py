"""The part of a job's set-up that needs transformers and no weights: checks, tokens, sizes and memory."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import torch

from pet.artifacts.building import ModelRecipe
from pet.data.batches import Examples
from pet.hardware.process_group import SINGLE_PROCESS
from pet.job.checks import changes_linear_layers, check_job, checked_initial_weights
from pet.job.own_metrics import own_scales
from pet.job.plan import Plan
from pet.job.result import planned_result, with_sizes
from pet.job.tokenizing import tokenize_split
from pet.job.warnings import job_warnings
from pet.models.loading import ModelLoader
from pet.models.storage import DTYPES
from pet.pipeline.strategy import Pipeline
from pet.runs.result import Result
from pet.training.memory_advice import Shortage, shortage
from pet.training.memory_estimate import MemoryEstimate
from pet.training.micro_batches import MicroBatches
from pet.training.strategies import DataParallel, FullySharded, Strategy

STRATEGIES: dict[str, type[Strategy]] = {"ddp": DataParallel, "fsdp": FullySharded, "pipeline": Pipeline}


@dataclass(frozen=True)
class Preparation:
    plan: Plan
    recipe: ModelRecipe
    examples: Mapping[str, Examples]
    retained: Examples | None  # These are the rows of task.retain.
    planned: Result
    shortage: Shortage | None  # This is set if the job lacks memory on this machine as it is now.

    def of_each_task(self, role: str) -> list[Examples]:
        return [self.examples[name] for name in self.plan.tasks.splits(role)]


def prepare(plan: Plan) -> Preparation:
    """Find the remaining mistakes in a config on a meta model, and tokenize the rows."""
    config, hardware, asked = plan.config, plan.hardware, plan.config.hardware
    assert config.model.head_init != "auto"
    drawn = config.model.dropout, config.model.head_init
    loader = ModelLoader(plan.model, plan.tasks.heads, config.data.length, hardware.precision, *drawn)
    loader.check_length()
    meta_model, method = loader.meta_model(), replace(plan.method)
    method.attach(meta_model)
    recomputes = config.train.activation_checkpointing
    recipe = ModelRecipe(loader, plan.method, config.seed, None, asked.packing, recomputes, asked.compile)
    packs = not recipe.why_not_packed(meta_model) and asked.packing is not False
    if recomputes:
        meta_model.passes.checkpoint_activations()
    check_job(plan, meta_model, method)
    STRATEGIES[hardware.strategy].check(meta_model, method, config, hardware)
    recipe = replace(recipe, initial=checked_initial_weights(plan, loader, meta_model))

    examples = {name: tokenize_split(plan, loader, split) for name, split in plan.dataset.splits.items()}
    retained = (
        tokenize_split(plan, loader, plan.retained.split, plan.retained.task) if plan.retained else None
    )
    train = [examples[name] for name in plan.tasks.splits("train")]
    planned = planned_result(plan, examples, [*job_warnings(plan, loader, train)])
    planned = with_sizes(planned, plan, meta_model, method)
    if scales := own_scales(plan):
        planned = planned.changed(scales=scales)
    if hardware.strategy == "pipeline":  # `pet partition` measures a pipeline's memory.
        return Preparation(plan, recipe, examples, retained, planned, None)

    device = torch.device(hardware.device if hardware.present else "cpu")
    meta_model.passes.configure(packs, device, DTYPES[hardware.precision])
    limits = MicroBatches.of(config.train, hardware.gpu, SINGLE_PROCESS)
    estimate = MemoryEstimate(
        meta_model, method, loader.options, hardware, plan.schedule, plan.tasks, train, limits, recomputes
    )
    as_stored = recipe.loads_as_stored(hardware.sharded)
    if config.dry_run:
        on_host = {"host_memory_mb": estimate.on_host(as_stored)} if hardware.gpu else {}
        planned = planned.changed(memory_mb=estimate.on_device, **on_host)
    can_quantize = not (
        (recipe.initial and recipe.initial.merges) or changes_linear_layers(meta_model, method)
    )
    lack = shortage(estimate, config, as_stored, can_quantize) if hardware.present else None
    return Preparation(plan, recipe, examples, retained, planned, lack)
