"""Where the time of a step goes on a CPU, by torch's profiler.

python experiments/breakdown.py task=rte model=roberta-base
"""

import argparse
import time
from collections import defaultdict
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import torch
from tables import markdown
from workload import LORA, PLAIN_HEAD, WARM_UP_STEPS

import pet
from pet.models.fast.native import Kernels
from pet.runs.events import Event, Stepped
from pet.terminal.progress import TrainingProgress

STEPS = 6
MATMULS = ("aten::mm", "aten::addmm", "mkl::", "mkldnn::", "kernel gemm", "kernel low_rank")


def kind_of(name: str) -> str:
    if name.startswith(MATMULS):
        return "matmuls, with LoRA's"
    if name.startswith("kernel "):
        return "attention" if "attend" in name else "activations, norms, dropout and loss"
    return "torch's other operations" if name.startswith("aten::") else "Python and autograd"


def recorded(kernels: Kernels, name: str, *arguments: Any, call: Any = Kernels.call) -> None:
    with torch.profiler.record_function(f"kernel {name}"):
        call(kernels, name, *arguments)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("overrides", nargs="*", help="pet's keys")
    overrides = ["task=rte", *PLAIN_HEAD, *parser.parse_args().overrides]
    profile, times = torch.profiler.profile(), []

    def notify(_: TrainingProgress, event: Event) -> None:
        if isinstance(event, Stepped) and event.step == WARM_UP_STEPS:
            profile.start()
            times.append(time.perf_counter())
        elif isinstance(event, Stepped) and event.step == WARM_UP_STEPS + STEPS:
            times.append(time.perf_counter())
            profile.stop()

    settings = [*LORA, f"train.max_steps={WARM_UP_STEPS + STEPS}", "hardware=cpu"]
    with (
        TemporaryDirectory() as scratch,
        patch.object(TrainingProgress, "notify", notify),
        patch.object(Kernels, "call", recorded),
    ):
        pet.run(*settings, "data.max_eval_rows=1", "wandb.mode=disabled", f"output_dir={scratch}", *overrides)
    shares: dict[str, float] = defaultdict(float)
    for event in profile.key_averages():
        shares[kind_of(event.key)] += event.self_cpu_time_total / 1e6 / (times[1] - times[0])
    shares[kind_of("")] += 1 - sum(shares.values())
    print(
        markdown(["", "share of a step"], ([kind, f"{share:.0%}"] for kind, share in sorted(shares.items())))
    )


if __name__ == "__main__":
    main()
