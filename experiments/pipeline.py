"""A pipeline of two single-thread processes against one such process.

Each round profiles anew, and then runs both jobs from start to end, in random order.
"""

import json
import random
import subprocess
import sys
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from tables import Line, ratios, summary
from workload import LORA, PLAIN_HEAD

_JOB = ["task=mrpc", "model=bert-base", *LORA, *PLAIN_HEAD, "hardware.device=cpu", "hardware.threads=1"]
_JOB += ["train.max_steps=12", "data.max_eval_rows=8", "train.checkpoint_seconds=null", "wandb.mode=disabled"]
_OF_STAGES = ("train.micro_batch_size", "hardware.schedule", "hardware.virtual_stages")


def compare_stages(asked: Namespace) -> Iterator[Line]:
    job, plans, chance = [*_JOB, *asked.overrides], [], random.Random(0)
    ones: list[Any] = []
    twos: list[Any] = []
    for _ in range(asked.rounds):
        plans.append(_written("partition.json", "partition", *job, "hardware.processes=2", "force=true"))
        # The single process takes the whole batch at once, which is its fastest way.
        alone = [key for key in job if not key.startswith(_OF_STAGES)]
        staged = [*job, "hardware=pipeline", f"hardware.cuts=[{','.join(plans[-1]['cuts'])}]"]
        staged.append(f"hardware.virtual_stages={plans[-1]['virtual_stages']}")
        for costs, keys in chance.sample([(ones, alone), (twos, staged)], 2):
            costs.append(_written("result.json", *keys)["cost"])
    one, two = ([cost["tokens_per_second"] for cost in costs] for costs in (ones, twos))
    whole, part = (max(cost["peak_memory_mb"] for cost in costs) for costs in (ones, twos))
    yield Line(
        work="bert-base, MRPC, a pipeline",
        speed=f"{summary(two, ',.0f')} tokens/s",
        peer="one process",
        lead=ratios(two, one),
        memory=f"{part:,.0f}",
        share=f"{part / whole:.2f}",
        notes=[
            f"The plan expects a speed-up of {summary([plan['speedup'] for plan in plans], '.2f')}, with "
            f"{plans[0]['micro_batches']} micro-batches and cuts at {', '.join(plans[0]['cuts'])}"
        ],
    )


def _written(file: str, *arguments: str) -> Any:
    """Run the command in a process of its own, and read the file that it writes."""
    with TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "pet", *arguments, f"output_dir={folder}"]
        if (ended := subprocess.run(command, capture_output=True, text=True)).returncode:
            raise SystemExit(ended.stderr)
        return json.loads(next(Path(folder).rglob(file)).read_text())
