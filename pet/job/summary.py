"""What is about to run."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import groupby
from operator import itemgetter

from rich.text import Text

from pet.artifacts.initial_weights import InitialWeights
from pet.formatting.wording import counted
from pet.job.plan import Plan
from pet.job.preparation import Preparation
from pet.runs.result import BudgetRecord
from pet.system.logs import log
from pet.terminal.console import err, out, table
from pet.terminal.rows import show_classes
from pet.terminal.settings import FIT_NOTES, method_options, option_facts
from pet.training.regime import Segment
from pet.training.schedule import TrainingSchedule


def show_summary(prepared: Preparation, in_sweep: bool) -> None:
    """Show the plan and its warnings, unless a sweep has done so."""
    if not in_sweep:
        _show_plan(prepared)
    for warning in prepared.planned.warnings:
        (log.debug if in_sweep else log.warning)(warning)
    if prepared.plan.config.dry_run and prepared.shortage:
        log.warning(prepared.shortage.message)


def _show_plan(prepared: Preparation) -> None:
    """Print the plan, as the output after a dry run, and otherwise as part of the progress."""
    plan, result, options = prepared.plan, prepared.planned, prepared.plan.model.options
    console = out if plan.config.dry_run else err
    sizes, stored = result.parameters, replace(options, dtype=options.storage(plan.hardware.precision))
    backbone = f"{result.model}, {sizes['backbone']:,} parameters in the backbone"
    has_head = bool(sizes["head"] or options.added_tokens)
    facts = {
        "task": _task(plan),
        "data": plan.dataset.source,
        "columns": "\n".join(plan.columns),
        "a row": "\n".join(_first_row(prepared)[-2:]),
        "model": "; ".join([backbone, *option_facts(stored)]),
        "method": " ".join([plan.method.name, *method_options(plan.method)]),
        "trainable": _sizes(sizes),
        "budget": "".join(map(_budget, result.budgets)),
        "init_from": _initial_weights(plan, prepared.recipe.initial, sizes["head"] > 0),
        "optimizer": "\n".join(_segment(segment, has_head) for segment in plan.schedule.segments),
        "length": _length(plan.schedule, result.metric),
        "hardware": _hardware(plan),
        "memory": _memory(result.memory_mb, result.host_memory_mb),
    }
    for label, fact in facts.items():
        if fact:
            console.print(Text.assemble((f"{label:<11}", "bold"), fact.replace("\n", f"\n{'':<11}")))

    rows = [["split", "rows", "mean tokens", "longest", "truncated", "origin"]]
    for name, split in plan.dataset.splits.items():
        count, lengths = len(split.rows), result.lengths[name]
        shown = f"{count:,}" if count == split.uncapped else f"{count:,} of {split.uncapped:,}"
        tokens = f"{lengths['mean']:.1f}", str(lengths["max"]), f"{result.truncated[name]:,}"
        rows.append([name, shown, *tokens, split.origin])
    table(console, rows)
    show_classes(console, result)


def _first_row(prepared: Preparation) -> list[str]:
    """Show the first row as a model without a new head sees it, in stretches with and without labels."""
    row, lines = prepared.of_each_task("train")[0].tokens.row(0), []
    if prepared.planned.parameters["head"]:
        return []
    flags = row["is_target"] if "is_target" in row else row["is_answer"]
    for is_target, pairs in groupby(zip(flags, row["input_ids"].tolist(), strict=True), itemgetter(0)):
        text = prepared.recipe.loader.tokenizer.decode([token for _, token in pairs])
        shown = text if len(text) < 160 else f"{text[:70]} ... {text[-80:]}"
        lines.append(f"{'target' if is_target else 'input '} {shown!r}")
    return lines


def _length(schedule: TrainingSchedule, metric: str) -> str:
    sampling, by = schedule.sampling, {"best": metric, "loss": "loss"}.get(schedule.select)
    times = f" {sampling.duplicates} times each" if sampling.duplicates > 1 else ""
    order = "" if sampling.sampler == "random" else f" in {sampling.sampler} order"
    return (
        f"{counted(schedule.steps, 'step')} of {counted(sampling.batch_size, 'row')}{times}{order} "
        f"({counted(schedule.steps / schedule.steps_per_epoch, 'epoch')}), "
        f"seed {sampling.seed}, keeping the {f'best by validation {by}' if by else 'last'}"
    )


def _task(plan: Plan) -> str:
    task, data = plan.config.task, plan.config.data
    names = ", ".join(part.name for part in task.tasks)
    about = f"{names}; {plan.tasks.settings.mixing} mixing" if names else task.about
    fold = f"; fold {data.fold} of 0 to {data.folds - 1}" if data.folds else ""
    return (f"{task.name}: {about}" if about else task.name) + fold


def _segment(segment: Segment, has_head: bool) -> str:
    optimizer = segment.optimizer
    facts = {
        f"{optimizer.name}, lr {optimizer.lr:g}": True,
        f"head lr {optimizer.head_lr:g}": has_head,
        f"momentum {optimizer.momentum}": optimizer.momentum is not None,
        f"{segment.schedule} schedule": segment.since == segment.after,
    }
    return (f"after step {segment.after:,}: " if segment.after else "") + ", ".join(filter(facts.get, facts))


def _memory(parts: Mapping[str, int] | None, on_host: int | None) -> str:
    if not parts:
        return ""
    each = "weights {weights:,}, gradients and optimizer {training:,}, activations {activations:,}"
    line = f"about {sum(parts.values()):,} MB in each process, besides the libraries: {each.format(**parts)}"
    return line if on_host is None else f"{line}\nand up to {on_host:,} MB on the host"


def _hardware(plan: Plan) -> str:
    hardware, asked = plan.hardware, plan.config.hardware
    if asked.device == "auto" and not hardware.gpu:
        lacking = "GPU" if hardware.processes == 1 else "CUDA GPU"
        return f"{hardware}; chosen because there is no {lacking}"
    if hardware.processes == 1 and len(hardware.gpus) > 1:
        return (
            f"{hardware}; GPU {hardware.gpus[0]} alone, of {len(hardware.gpus)} (see hardware=ddp, and jobs)"
        )
    if hardware.processes == 1 and asked.strategy != "auto":
        return f"{hardware}; one process, so {asked.strategy} has nothing to share out"
    return str(hardware)


def _sizes(sizes: Mapping[str, int]) -> str:
    head = f", head {sizes['head']:,}" if sizes["head"] else ""
    others = f"; trains {sizes['trained']:,} and ships {sizes['shipped']:,}" if "trained" in sizes else ""
    return (
        f"{sizes['trainable']:,} ({sizes['trainable'] / sizes['backbone']:.2%} of the backbone){head}{others}"
    )


def _budget(record: BudgetRecord) -> str:
    asked = f"{record.asked} is " if record.asked.endswith("%") else ""
    note = FIT_NOTES[record.fit] and f" ({FIT_NOTES[record.fit]})"
    return f"{asked}{record.limit:,} parameters; {record.share_used:,.0%} used{note}"


def _initial_weights(plan: Plan, initial: InitialWeights | None, has_head: bool) -> str:
    if initial is None:
        return ""
    weights = "its parameters train on" if initial.continues else "merged into the backbone"
    if not has_head:
        return f"{plan.config.init_from}: {weights}"
    head = "its head is kept" if initial.keeps_head else "the head is fresh"
    if plan.config.init_head == "auto" and not initial.keeps_head:
        head += ", for another task" if initial.saved.task else ", as its task is unknown (see init_head)"
    return f"{plan.config.init_from}: {weights}; {head}"
