"""What each part of the fast path gains, and what some keys cost or gain.

    python experiments/gains.py model=minilm task=rte

Each contender is pet with LoRA, less one part or with one key. They take turns step by step.
"""

import argparse
import statistics
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any
from unittest.mock import patch

import own
from tables import markdown
from turns import Clock, in_turns
from workload import LORA, Workload, workload_of

WHOLE = "pet"


def _pefts_forward(layer: Any, inputs: Any) -> Any:
    return type(layer).forward(layer, inputs)


def _nothing(*_: Any, **__: Any) -> None:
    return None


# What stands in for each part.
WITHOUT: dict[str, dict[str, Any]] = {
    WHOLE: {},
    "without the kernels between the matmuls": {"pet.models.fast.fused.kernels": _nothing},
    "with torch's choice of matmuls": {"pet.models.loading.use_faster_matmuls": _nothing},
    "without LoRA folded": {"pet.methods.lora._folded": _pefts_forward},
    "without prepacking": {"pet.models.model.prepacked": lambda *_: nullcontext()},
    "without reusing memory": {"pet.hardware.allocator._set": _nothing},
}
KEYS = ["train.activation_checkpointing=true", "hardware.compile=true", "hardware.precision=bf16"]


def contend(work: Workload, name: str, clock: Clock) -> None:
    with ExitStack() as stack:
        for target, replacement in (
            WITHOUT.get(name, {}) | {"workload.Workload.time_prediction": _nothing}
        ).items():
            stack.enter_context(patch(target, replacement))
        keys = [name] if name in KEYS else []
        own.contend(replace(work, overrides=[*work.overrides, *keys]), clock, LORA)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--rounds", type=int, default=6, help="of four steps")
    parser.add_argument("overrides", nargs="*", help="pet's keys")
    arguments = parser.parse_args()
    work = workload_of(["task=rte", "model=minilm", *arguments.overrides], 1, arguments.rounds)
    records = in_turns({name: partial(contend, work, name) for name in [*WITHOUT, *KEYS]})
    rows = []
    for name, record in records.items():
        steps = zip(record.seconds["training"], records[WHOLE].seconds["training"], strict=True)
        ratio = statistics.median(seconds / whole for seconds, whole in steps)
        rows.append([name, f"{ratio:.2f}", f"{record.peak_mb['training']:,.0f}"])
    print(markdown(["", "a step's time, against pet's", "peak memory, MB"], rows))


if __name__ == "__main__":
    main()
