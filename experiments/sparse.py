"""What a sparse method costs: its step against LoRA's on all linear layers, and its memory against `full`.

    make bench-sparse
    python experiments/sparse.py --rounds 3 model=minilm

The peak of memory is that from the first step after any burn-in, with whatever that has left behind.
"""

import argparse
from functools import partial

import own
from tables import markdown, ratios, summary
from turns import in_turns
from workload import TURNS_PER_ROUND, round_seconds, workload_of

LORA = "lora, all linear layers"
METHODS = {
    LORA: ["peft=lora", "peft.targets=all", "budget=0.5%"],
    "sam": ["peft=sam", "peft.burn_in=3", "budget=0.5%"],
    "full": ["peft=full"],
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("overrides", nargs="*", help="pet's keys, such as model=minilm")
    arguments = parser.parse_args()
    work = workload_of(["task=rte", *arguments.overrides], 1, arguments.rounds)
    records = in_turns(
        {
            name: partial(own.contend, work, method=method, after_burn_in=True)
            for name, method in METHODS.items()
        }
    )
    rows = [
        [
            name,
            f"{record.answer['parameters']['trainable']:,}",
            summary([seconds / TURNS_PER_ROUND for seconds in round_seconds(record)], ".2f"),
            ratios(round_seconds(record), round_seconds(records[LORA])),
            f"{record.peak_mb['training']:,.0f}",
            f"{record.answer['cost']['artifact_bytes'] / 1e6:.1f}",
        ]
        for name, record in records.items()
    ]
    print(
        markdown(
            ["", "trainable", "seconds per step", "against LoRA", "peak memory, MB", "artifact, MB"], rows
        )
    )


if __name__ == "__main__":
    main()
