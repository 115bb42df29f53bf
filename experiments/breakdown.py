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
from workload import LORA, PLAIN_HEAD, RANK, WARM_UP_STEPS

import pet
from pet.runs.events import Event, Stepped
from pet.terminal.progress import TrainingProgress

STEPS = 8
PRODUCTS = ("aten::mm", "aten::addmm", "aten::addmm_", "mkl::_mkl_linear", "mkldnn::_linear_pointwise")


def kind_of(event: Any) -> str:
    if event.key in PRODUCTS:
        thin = any(RANK in shape for shape in event.input_shapes)
        return "thin products: LoRA, the last layer and the head" if thin else "the large products"
    if event.key.startswith("_Attention"):
        return "attention"
    if event.key.startswith(("_Sublayer", "_AddNorm", "_Gelu")):
        return "GELU, dropout, residuals and norms"
    return "other operations, and the optimizer"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("overrides", nargs="*", help="pet's keys")
    overrides = ["task=rte", *PLAIN_HEAD, *parser.parse_args().overrides]
    profile, times = torch.profiler.profile(record_shapes=True), []

    def notify(_: TrainingProgress, event: Event) -> None:
        if isinstance(event, Stepped) and event.step == WARM_UP_STEPS:
            profile.start()
            times.append(time.perf_counter())
        elif isinstance(event, Stepped) and event.step == WARM_UP_STEPS + STEPS:
            times.append(time.perf_counter())
            profile.stop()

    settings = [*LORA, f"train.max_steps={WARM_UP_STEPS + STEPS}", "hardware=cpu"]
    with TemporaryDirectory() as scratch, patch.object(TrainingProgress, "notify", notify):
        pet.run(*settings, "data.max_eval_rows=1", "wandb.mode=disabled", f"output_dir={scratch}", *overrides)
    shares: dict[str, float] = defaultdict(float)
    for event in profile.key_averages(group_by_input_shape=True):
        shares[kind_of(event)] += event.self_cpu_time_total / 1e6 / (times[1] - times[0])
    shares["Python"] = 1 - sum(shares.values())
    print(
        markdown(["", "share of a step"], ([kind, f"{share:.0%}"] for kind, share in sorted(shares.items())))
    )


if __name__ == "__main__":
    main()
