"""How a run ended."""

from pathlib import Path

from rich.text import Text

from pet.formatting.wording import counted, duration
from pet.hardware.process_group import group_from_environment
from pet.runs.result import Result
from pet.terminal.console import out, table


def show_result(result: Result, folder: Path) -> None:
    if not group_from_environment().is_main:
        return
    if result.status == "planned":
        ending = (
            "No weights were downloaded." if result.provisional else f"The run's folder would be {folder}"
        )
        out.print(f"Dry run: nothing was trained. {ending}")
        return
    if result.status == "stopped":
        out.print(f"This tuning trial has reached its cut, at step {result.steps:,}. Run its sweep again.")
        return
    names = list(dict.fromkeys(name for metrics in result.metrics.values() for name in metrics))
    rows = [["split", *names, "origin"]]
    for split, metrics in result.metrics.items():
        scores = [f"{metrics[name]:.4f}" if name in metrics else "" for name in names]
        rows.append([split, *scores, result.origin.get(split, "the tasks' weighted mean")])
    table(out, rows)
    if result.baselines:
        scores = [f"{b.name} {b.metrics['test'][result.metric]:.4f}" for b in result.baselines.values()]
        out.print(f"For context, test {result.metric}: {', '.join(scores)}.")
    if lost := result.forgetting:
        out.print(
            f"Forgetting: {lost.rise:+.4f} in the loss on the {counted(lost.rows, 'row')} of task.retain, "
            f"where the untuned model has {lost.untuned_loss:.4f}."
        )
    for name, signature in result.signatures.items():
        out.print(f"{name} by sacrebleu: {signature}")
    cost = result.cost
    out.print(
        f"Weights of step {result.best_step:,} of {result.steps:,}. "
        f"Trained for {duration(cost['train_seconds'])} at {cost['tokens_per_second']:,.0f} tokens/s, "
        f"{'without' if result.packed else 'with'} padding; peak memory {cost['peak_memory_mb']:,} MB"
        f"{' per process' if result.environment.processes != 1 else ''}."
    )
    out.print(Text.assemble("Run folder: ", (str(folder), "bold")))
