"""What is about to run."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from rich.text import Text

from pet.formatting.wording import counted
from pet.job.plan import Plan
from pet.terminal.console import err, out, table
from pet.terminal.rows import show_classes
from pet.terminal.settings import FIT_NOTES, method_options, option_facts
from pet.training.regime import Segment


def show_plan(
    plan: Plan, result: Mapping[str, Any], continues: bool, row: Sequence[tuple[bool, str]]
) -> None:
    """After a dry run the plan is the output; otherwise it is part of the progress."""
    console = out if plan.config.dry_run else err
    task, schedule, sizes = plan.config.task, plan.schedule, result["parameters"]
    by = {"best": task.metric, "loss": "loss"}.get(schedule.select)
    kept = f"best by validation {by}" if by else "last"
    has_head = bool(sizes["head"] or plan.build.added_tokens)
    facts = {
        "task": _task(plan),
        "data": plan.dataset.source,
        "columns": f"\n{'':<11}".join(plan.columns),
        "a row": f"\n{'':<11}".join(_stretch(*each) for each in row[-2:]),
        "model": "; ".join(
            [
                f"{plan.pretrained.name}, {sizes['backbone']:,} parameters in the backbone",
                *option_facts(replace(plan.build, dtype=plan.build.storage(plan.hardware.precision))),
            ]
        ),
        "method": " ".join([plan.method.name, *method_options(plan.method)]),
        "trainable": _sizes(sizes),
        "budget": "".join(map(_budget, result["budgets"])),
        "init_from": _start(plan, continues),
        "optimizer": f"\n{'':<11}".join(_leg(segment, has_head) for segment in schedule.segments),
        "length": f"{counted(schedule.steps, 'step')} of {counted(schedule.batch_size, 'row')} "
        f"{f'{schedule.duplicates} times each ' * (schedule.duplicates > 1)}"
        f"{'' if schedule.sampler == 'random' else f'in {schedule.sampler} order '}"
        f"({counted(schedule.steps / schedule.steps_per_epoch, 'epoch')}), "
        f"seed {schedule.seed}, keeping the {kept}",
        "hardware": _hardware(plan),
        "memory": _memory(result.get("memory_mb"), result.get("host_memory_mb")),
    }
    for label, fact in facts.items():
        if fact:
            console.print(Text.assemble((f"{label:<11}", "bold"), fact))

    rows = [["split", "rows", "mean tokens", "longest", "truncated", "origin"]]
    for name, split in plan.dataset.splits.items():
        count, lengths = len(split.rows), result["lengths"][name]
        rows.append(
            [
                name,
                f"{count:,}" if count == split.uncapped else f"{count:,} of {split.uncapped:,}",
                f"{lengths['mean']:.1f}",
                str(lengths["max"]),
                f"{result['truncated'][name]:,}",
                split.origin,
            ]
        )
    table(console, rows)
    show_classes(console, result)


def _stretch(has_labels: bool, text: str) -> str:
    shown = text if len(text) < 160 else f"{text[:70]} ... {text[-80:]}"
    return f"{'writes' if has_labels else 'reads '} {shown!r}"


def _task(plan: Plan) -> str:
    task, data = plan.config.task, plan.config.data
    about = (
        f"{', '.join(part.name for part in task.tasks)}; {task.mixing} mixing" if task.tasks else task.about
    )
    fold = f"; fold {data.fold} of 0 to {data.folds - 1}" if data.folds else ""
    return (f"{task.name}: {about}" if about else task.name) + fold


def _leg(segment: Segment, has_head: bool) -> str:
    optimizer = segment.optimizer
    facts = [optimizer.name, f"lr {optimizer.lr:g}", *[f"head lr {optimizer.head_lr:g}"] * has_head]
    facts += [f"momentum {optimizer.momentum}"] * (optimizer.momentum is not None)
    facts += [f"{segment.schedule} schedule"] * (segment.since == segment.after)
    return f"after step {segment.after:,}: " * bool(segment.after) + ", ".join(facts)


def _memory(parts: Mapping[str, int] | None, on_host: int | None) -> str:
    if not parts:
        return ""
    each = "weights {weights:,}, gradients and optimizer {training:,}, activations {activations:,}"
    line = f"about {sum(parts.values()):,} MB in each process, besides the libraries: {each.format(**parts)}"
    return line if on_host is None else f"{line}\n{'':<11}and up to {on_host:,} MB on the host"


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
    share = sizes["trainable"] / sizes["backbone"]
    line = f"{sizes['trainable']:,} ({share:.2%} of the backbone)"
    line += f", head {sizes['head']:,}" * bool(sizes["head"])
    return line + (
        f"; trains {sizes['trained']:,} and ships {sizes['shipped']:,}" if "trained" in sizes else ""
    )


def _budget(record: Mapping[str, Any]) -> str:
    asked = f"{record['asked']} is " if record["asked"].endswith("%") else ""
    note = FIT_NOTES[record["fit"]]
    return f"{asked}{record['limit']:,} values; {record['share_used']:,.0%} used" + (
        f" ({note})" if note else ""
    )


def _start(plan: Plan, continues: bool) -> str:
    if plan.start is None:
        return ""
    weights = "its values train on" if continues else "merged into the backbone"
    if plan.tasks.head_shapes[0].writing:
        return f"{plan.config.init_from}: {weights}"
    head = "its head is kept" if plan.start.keeps_head else "the head is fresh"
    if plan.config.init_head == "auto" and not plan.start.keeps_head:
        head += (
            ", for another task" if plan.start.earlier.task else ", as its task is unknown (see init_head)"
        )
    return f"{plan.config.init_from}: {weights}; {head}"
