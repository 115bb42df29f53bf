"""How a job's result is filled in: from its plan, its meta model, and its training."""

from collections.abc import Mapping
from typing import Any

from pet.data.batches import Examples
from pet.data.dataset import Split
from pet.data.warnings import class_counts
from pet.job.plan import Plan
from pet.methods import Method, Size, count
from pet.models.model import Model
from pet.runs.environment import environment
from pet.runs.result import FORMAT, Result
from pet.training.loop import Trainer


def heading(plan: Plan) -> dict[str, Any]:
    """Return the fields that say which run this is."""
    config, schedule = plan.config, plan.schedule
    return {
        **{"format": FORMAT, "status": "planned", "identity": plan.identity, "task": config.task.name},
        **{"model": plan.model.pretrained.name, "method": plan.method.name, "seed": config.seed},
        **({"fold": config.data.fold} if config.data.folds else {}),
        **{"metric": config.task.metric, "command": ["pet", *plan.arguments], "epochs": schedule.epochs},
        **{"eval_every": config.train.eval_every, "tune": config.tune, "max_seeds": config.max_seeds},
        **{"has_size": plan.method.knob is not None, "head_follows_lr": schedule.head_follows_lr},
        "spec": plan.spec,
    }


def planned_result(plan: Plan, examples: Mapping[str, Examples], warnings: list[str]) -> Result:
    splits, lengths = plan.dataset.splits, {name: each.tokens.lengths for name, each in examples.items()}
    result = Result(
        **heading(plan),
        rows={name: len(each) for name, each in examples.items()},
        origin={name: split.origin for name, split in splits.items()},
        truncated={name: each.tokens.truncated for name, each in examples.items()},
        lengths={name: {"mean": float(row.mean()), "max": int(row.max())} for name, row in lengths.items()},
        classes={name: counts for name, split in splits.items() if (counts := _classes(plan, split))},
        columns=[*plan.columns],
        skipped=plan.dataset.skipped,
        warnings=warnings,
        metrics={},
    )
    # A dry run downloads no weights, and without them does not know its identity.
    lacks_weights = plan.model.options.pretrained and not plan.model.pretrained.has_weights
    return result.changed(provisional=True) if lacks_weights else result


def with_sizes(result: Result, plan: Plan, model: Model, method: Method) -> Result:
    """Count the parameters. Training may change the counts, where a method chooses what to train."""
    # The rows of added tokens count, unless they do so already as part of their table.
    has_table = model.network.get_input_embeddings().weight in {*method.parameters(model).values()}
    added = 0 if has_table else count(model.added_parameters())
    size = Size(*(each + added for each in method.size(model)))
    counts = {
        "trainable": size.trainable,
        "head": count(model.head_parameters()),
        "backbone": model.backbone_size,
    }
    if len(set(size)) > 1:
        counts |= {"trained": size.trained, "shipped": size.shipped}
    return result.changed(parameters=counts, budgets=[plan.fit.record(size.trainable)] if plan.fit else [])


def after_training(result: Result, plan: Plan, trainer: Trainer, load: float | None) -> Result:
    """Add what training has shown. A tuning trial ends with this."""
    hardware, outcome, strategy = plan.hardware, trainer.outcome, trainer.strategy
    where = environment(
        hardware.name, hardware.threads, strategy.group.size, load=load, **strategy.describe()
    )
    result = result.changed(packed=strategy.model.passes.packed, environment=where, steps=outcome.steps)
    result = result.changed(cost={"train_seconds": outcome.seconds})
    return result if plan.schedule.cut is None else result.changed(status="stopped")


def as_finished(result: Result, plan: Plan, trainer: Trainer, artifact_bytes: int) -> Result:
    outcome = trainer.outcome
    cost = {
        "train_seconds": outcome.seconds,
        "tokens_per_second": outcome.tokens / outcome.seconds if outcome.tokens else 0.0,
        "peak_memory_mb": trainer.checkpoints.peak_memory_mb(),
        "artifact_bytes": artifact_bytes,
    }
    result = with_sizes(result, plan, trainer.model, plan.method).changed(status="finished", cost=cost)
    return result.changed(fitted=plan.tasks.fitted, best_step=outcome.best_step, resumes=outcome.resumes)


def _classes(plan: Plan, split: Split) -> dict[str, int]:
    task = plan.tasks[split.task_index]
    counts = class_counts(split.rows, task)
    return {label: counts[label] for label in task.config.labels or []}
