"""What a sparse method costs: its step against LoRA's on all linear layers, and its memory against `full`.

    make bench-sparse
    python experiments/sparse.py --steps 6 --repeats 5 task=rte model=roberta-base

All contenders see the same batches. Steps are timed from the second on. The peak of memory is that from the
first step after any burn-in to the end of the run, and includes whatever the burn-in has left behind.
"""

import argparse
from functools import partial
from typing import NamedTuple
from unittest.mock import patch

from rounds import in_rounds, summary

import pet
from pet.runs.events import Event, Stepped

LORA = "lora, all linear layers"
SETTINGS = {
    LORA: ["peft=lora", "peft.targets=all", "budget=0.5%"],
    "sam": ["peft=sam", "peft.burn_in=3", "budget=0.5%"],
    "full": ["peft=full"],
}


class Cost(NamedTuple):
    step_seconds: float
    peak_mb: int
    artifact_mb: float
    trainable: int


def cost_of(settings: list[str], overrides: list[str]) -> Cost:
    from pet.hardware.memory import reset_peak_memory
    from pet.methods import Phase
    from pet.training.loop import Trainer

    run_phase, seconds = Trainer._run, []

    def note(event: Event) -> None:
        if isinstance(event, Stepped):
            seconds.append(event.seconds)

    def watched(trainer: Trainer, phase: Phase) -> None:
        if phase.selectable:
            reset_peak_memory(trainer.accelerator.device.type == "cuda")
            trainer.watchers = [*trainer.watchers, note]
        run_phase(trainer, phase)

    with patch.object(Trainer, "_run", watched):
        result = pet.run(*settings, *overrides).result
    return Cost(
        (seconds[-1] - seconds[0]) / (len(seconds) - 1),
        result["cost"]["peak_memory_mb"],
        result["cost"]["artifact_bytes"] / 1e6,
        result["parameters"]["trainable"],
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--steps", type=int, default=6, help="timed steps per measurement")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("overrides", nargs="*", help="pet's keys, such as model=minilm")
    arguments = parser.parse_args()
    # Under train.select=best, `full` would also hold a copy of all weights.
    overrides = ["task=rte", f"train.max_steps={arguments.steps + 1}", "train.select=last"]
    overrides += ["data.max_eval_rows=1", "wandb.mode=disabled", *arguments.overrides]
    contenders = {name: partial(cost_of, settings) for name, settings in SETTINGS.items()}
    costs = in_rounds(contenders, overrides, arguments.repeats)

    print("\n| | trainable | seconds per step | against LoRA | peak memory, MB | artifact, MB |")
    print("| --- | --- | --- | --- | --- | --- |")
    for name, rounds in costs.items():
        ratios = [
            cost.step_seconds / lora.step_seconds for cost, lora in zip(rounds, costs[LORA], strict=True)
        ]
        cells = [
            f"{rounds[0].trainable:,}",
            summary([cost.step_seconds for cost in rounds], ".2f"),
            summary(ratios, ".2f"),
            summary([cost.peak_mb for cost in rounds], ",.0f"),
            f"{rounds[0].artifact_mb:.1f}",
        ]
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
