"""A pipeline of two single-thread processes against one such process: predicted, and measured.

    make bench-pipeline
    python experiments/pipeline.py --rounds 3 peft=full train.micro_batch_size=4

Each round profiles anew, and then runs both jobs from start to end, in random order.
"""

import argparse
import json
import random
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from tables import markdown, ratios, summary
from workload import PEERS_LORA, PLAIN_HEAD

JOB = ["task=mrpc", "model=bert-base", *PEERS_LORA, "hardware.device=cpu", "hardware.threads=1"]
QUIET = ["data.max_eval_rows=8", "train.checkpoint_seconds=null", "wandb.mode=disabled"]


def pet(written: str, *arguments: str) -> Any:
    """Runs the command in a process of its own, and reads the file that it writes."""
    with TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "pet", *arguments, f"output_dir={folder}"]
        if (ended := subprocess.run(command, capture_output=True, text=True)).returncode:
            raise SystemExit(ended.stderr)
        return json.loads(next(Path(folder).rglob(written)).read_text())


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument("overrides", nargs="*", help="pet's keys")
    arguments = parser.parse_args()
    job = [*JOB, *PLAIN_HEAD, *QUIET, f"train.max_steps={arguments.steps}", *arguments.overrides]
    # The single process takes the whole batch at once, which is its fastest way.
    alone = [key for key in job if not key.startswith(("train.micro_batch_size", "hardware.schedule"))]
    plans, chance = [], random.Random(0)
    costs: dict[str, list[Any]] = {"one process": [], "two stages": []}
    for _ in range(arguments.rounds):
        plans.append(pet("partition.json", "partition", *job, "hardware.processes=2", "force=true"))
        jobs = {
            "one process": alone,
            "two stages": [*job, "hardware=pipeline", f"hardware.cuts={plans[-1]['cuts'][0]}"],
        }
        for name in chance.sample([*jobs], len(jobs)):
            costs[name].append(pet("result.json", *jobs[name])["cost"])

    rates = {name: [cost["tokens_per_second"] for cost in each] for name, each in costs.items()}
    measured = [two / one for one, two in zip(*rates.values(), strict=True)]
    rows = [
        [name, summary(rates[name], ",.0f"), summary([cost["peak_memory_mb"] for cost in each], ",.0f")]
        for name, each in costs.items()
    ]
    predicted = [plan["speedup"] for plan in plans]
    print(markdown(["", "tokens/s", "peak memory of a process, MB"], rows))
    print(
        f"\nCuts: {', '.join(plan['cuts'][0] for plan in plans)}; {plans[0]['micro_batches']} micro-batches"
    )
    print(f"Predicted speed-up: {summary(predicted, '.2f')}")
    print(f"Measured speed-up: {summary(measured, '.2f')}")
    print(f"Predicted against measured: {ratios(predicted, measured)}")
    largest = [max(stage["memory_mb"] for stage in plan["stages"]) for plan in plans]
    print(f"Predicted memory of the larger stage, besides the libraries: {summary(largest, ',.0f')} MB")


if __name__ == "__main__":
    main()
