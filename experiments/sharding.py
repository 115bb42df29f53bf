"""The peak memory of each process when one job is spread over several.

    make bench-sharding
    python experiments/sharding.py model=minilm

All processes of a job together need about 6 GB for roberta-base.
"""

import sys
from functools import partial
from tempfile import TemporaryDirectory

from tables import markdown
from workload import PLAIN_HEAD

import pet
from pet.system.processes import isolated

JOB = ["task=rte", "train.max_steps=2", "train.batch_size=4", "data.max_eval_rows=4", "wandb.mode=disabled"]
# The same rows at once in every layout, so that only the weights and their state differ.
SAME_ACTIVATIONS = ["train.micro_batch_size=1", "hardware.threads=1"]
LAYOUTS = [("auto", 1), ("ddp", 2), ("fsdp", 2), ("fsdp", 4)]
METHODS = ["lora", "full"]


def peak_mb(overrides: list[str]) -> str:
    with TemporaryDirectory() as scratch:
        run = pet.run(*JOB, *PLAIN_HEAD, *SAME_ACTIVATIONS, f"output_dir={scratch}", *overrides)
    return f"{run.result['cost']['peak_memory_mb']:,}"


def main() -> None:
    rows = []
    for hardware, processes in LAYOUTS:
        layout = [f"hardware={hardware}", f"hardware.processes={processes}"]
        jobs = ([*layout, f"peft={method}", *sys.argv[1:]] for method in METHODS)
        rows.append([f"`{hardware}`", str(processes), *(isolated(partial(peak_mb, job)) for job in jobs)])
    print(markdown(["`hardware=`", "processes", *(f"`{method}`, MB" for method in METHODS)], rows))


if __name__ == "__main__":
    main()
