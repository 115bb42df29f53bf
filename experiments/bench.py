"""pet against transformers' Trainer with peft, and against the limit of the machine.

    make bench
    python experiments/bench.py --parts lora --models minilm --tasks rte hardware.compile=true

It uses a GPU where there is one, and prints its tables as Markdown.
"""

import argparse
from functools import partial
from itertools import product

import own
import peers
from limit import necessary_operations, product_rates
from tables import markdown, ratios, summary
from turns import Contender, Record, in_turns
from whole_sweep import compare_sweeps
from workload import RANK, Workload, round_seconds, workload_of

# About a second of pet's on two cores, or one step.
STEPS_PER_TURN = {
    ("roberta-base", "rte"): 1,
    ("roberta-base", "cola"): 2,
    ("minilm", "rte"): 2,
    ("minilm", "cola"): 8,
}
METHODS = {
    "lora": ["peft=lora", f"peft.r={RANK}"],
    "sam": ["peft=sam", "budget=0.5%", "peft.burn_in=2"],
    "full": ["peft=full"],
}
SWEEP = ["task=rte", "model=minilm", "peft=lora", "train.epochs=1", "wandb.mode=disabled"]
PARTS = ["lora", "full", "sweep"]
DEFAULT, GROUPED, COMPILED = "peer, defaults", "peer, grouped", "peer, grouped and compiled"
LIMITS = MM, ONEDNN = "torch.mm", "oneDNN"


def contenders(work: Workload, part: str) -> dict[str, Contender]:
    """In two parts, because all of them at once would need more than 24 GB."""
    import torch

    peer = partial(peers.contend, work, lora=part == "lora")
    found: dict[str, Contender] = {DEFAULT: peer, GROUPED: partial(peer, grouped=True)}
    if part == "lora":
        found |= {COMPILED: partial(peer, grouped=True, compiled=True), MM: partial(product_rates, work)}
        if not work.gpu and work.precision == "fp32" and torch.backends.mkldnn.is_available():
            found[ONEDNN] = partial(product_rates, work, onednn=True)
    names = METHODS if part == "lora" else ["full"]
    return found | {f"pet, {name}": partial(own.contend, work, method=METHODS[name]) for name in names}


def table(work: Workload, records: dict[str, Record]) -> str:
    """The tuned peer is whichever of the grouped ones was faster over all rounds."""
    tokens = [work.tokens(batches) for batches in work.rounds]
    training = {name: round_seconds(record) for name, record in records.items() if name not in LIMITS}
    tuned = min({GROUPED, COMPILED} & {*training}, key=lambda name: sum(training[name]))
    default, rows = records[DEFAULT], []
    for name, seconds in training.items():
        peak, predicting = records[name].peak_mb["training"], records[name].seconds.get("prediction")
        rows.append(
            [
                name,
                ratios(tokens, seconds, ",.0f"),
                ratios(training[DEFAULT], seconds),
                ratios(training[tuned], seconds),
                f"{peak:,.0f} ({peak / default.peak_mb['training']:.2f})",
                ratios(tokens, predicting, ",.0f") if predicting else "",
                ratios(default.seconds["prediction"], predicting) if predicting else "",
            ]
        )
    header = ["", "training, tokens/s", "against defaults", "against tuned", "peak memory, MB"]
    return markdown([*header, "prediction, tokens/s", "against defaults"], rows)


def limits(work: Workload, records: dict[str, Record]) -> str:
    lora = round_seconds(records["pet, lora"])
    lines = [f"LoRA's step against full's: {ratios(lora, round_seconds(records['pet, full']))}"]
    reached = [
        necessary_operations(work, batches) / time for batches, time in zip(work.rounds, lora, strict=True)
    ]
    for name, rate in {name: max(records[name].answer) for name in LIMITS if name in records}.items():
        shares = summary([each / rate for each in reached], ".0%")
        lines.append(f"LoRA's share of the limit, at {name}'s best of {rate / 1e9:,.0f} GFLOPS: {shares}")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    names = partial(str.split, sep=",")
    parser.add_argument("--parts", type=names, default=PARTS, help=f"some of {','.join(PARTS)}")
    parser.add_argument("--models", type=names, default=["roberta-base", "minilm"])
    parser.add_argument("--tasks", type=names, default=["rte", "cola"])
    parser.add_argument("--rounds", type=int, help="5 by default, and 3 against the peers with full")
    parser.add_argument("--sweep-rows", type=int, default=480, help="training rows of each job in the sweep")
    parser.add_argument("overrides", nargs="*", help="pet's keys, such as hardware=cpu")
    arguments = parser.parse_args()
    if unknown := {*arguments.parts} - {*PARTS}:
        parser.error(f"--parts has no {unknown.pop()}. Choose from {','.join(PARTS)}.")

    for part, model, task in product(arguments.parts, arguments.models, arguments.tasks):
        if part != "sweep":
            overrides = [f"model={model}", f"task={task}", *arguments.overrides]
            rounds = arguments.rounds or (5 if part == "lora" else 3)
            work = workload_of(overrides, STEPS_PER_TURN.get((model, task), 2), rounds)
            print(f"\n{model} on {task}, against peers with {part}; {work.hardware}\n", flush=True)
            records = in_turns(contenders(work, part))
            print(table(work, records), flush=True)
            if MM in records:
                print(f"\n{limits(work, records)}", flush=True)
    if "sweep" in arguments.parts:
        # Validation and test shrink with the training set, and keep about their share of RTE.
        rows = [
            f"data.max_train_rows={arguments.sweep_rows}",
            f"data.max_eval_rows={arguments.sweep_rows // 8}",
        ]
        print(f"\nNine jobs: {' '.join([*SWEEP, *rows])}\n", flush=True)
        print(compare_sweeps([*SWEEP, *rows, *arguments.overrides]))


if __name__ == "__main__":
    main()
