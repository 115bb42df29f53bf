"""pet against transformers' Trainer with peft, and against the limit of the machine.

    make bench
    python experiments/bench.py --parts lora --models minilm --tasks rte hardware.compile=true

It uses a GPU where there is one, and prints its tables as Markdown. pet's lead is how many times as fast it
was as the row's contender in the same round, and its share is of that contender's memory.
"""

import argparse
from functools import partial
from itertools import chain, product

import own
import peers
from generating import compare_generation
from limit import necessary_operations, product_rates
from tables import markdown, ratios, summary
from turns import Contender, Record, in_turns
from whole_sweep import compare_sweeps
from workload import PEERS_LORA, RANK, Workload, round_seconds, workload_of

# About a second of pet's on two cores, or one step.
STEPS_PER_TURN = {
    ("roberta-base", "rte"): 1,
    ("roberta-base", "cola"): 2,
    ("minilm", "rte"): 2,
    ("minilm", "cola"): 8,
}
METHODS = {
    "lora": [*PEERS_LORA, f"peft.r={RANK}"],
    "sam": ["peft=sam", "budget=0.5%", "peft.burn_in=2"],
    "full": ["peft=full"],
}
SWEEP = ["task=rte", "model=minilm", *PEERS_LORA, "train.epochs=1", "wandb.mode=disabled"]
DECODER = [
    *("model=smollm2", "task=multi30k", "task.kind=causal", "task.prompt=English: {text}\nGerman:\n"),
    "peft.targets=all",
]
PARTS = ["lora", "full", "decoder", "generation", "sweep"]
LIMITS = MM, ONEDNN = "torch.mm", "oneDNN"
PET = "pet"


def heats(work: Workload, method: str, peers_only: bool) -> list[dict[str, Contender]]:
    """Those that pet meets at a time. All at once would need 24 GB for roberta-base on RTE."""
    import torch

    peer = partial(peers.contend, work, lora=method == "lora")
    found: list[dict[str, Contender]] = [
        {"peer, defaults": peer},
        {"peer, grouped": partial(peer, grouped=True)},
    ]
    if method != "lora" or peers_only:
        return found
    limits: dict[str, Contender] = {MM: partial(product_rates, work)}
    if not work.gpu and work.precision == "fp32" and torch.backends.mkldnn.is_available():
        limits[ONEDNN] = partial(product_rates, work, onednn=True)
    if work.written:
        return [found[0], found[1] | limits]
    others = {f"pet, {name}": partial(own.contend, work, method=METHODS[name]) for name in ("sam", "full")}
    compiled = partial(peer, grouped=True, compiled=True)
    return [*found, {"peer, grouped and compiled": compiled}, {**others, **limits}]


def compare(work: Workload, method: str, peers_only: bool) -> str:
    """Each ratio is from one heat. pet's own rates are from all of them."""
    ours = partial(own.contend, work, method=METHODS[method])
    results = [in_turns({PET: ours, **heat}) for heat in heats(work, method, peers_only)]
    pets = [records.pop(PET) for records in results]
    rows, notes = [[f"pet, {method}", *interleave(rates(work, pets), [""] * 3)]], []
    for pet, records in zip(pets, results, strict=True):
        for name, record in records.items():
            if name in LIMITS:
                notes.append(share_of_limit(work, pet, name, max(record.answer)))
            else:
                rows.append([name, *interleave(rates(work, [record]), leads(pet, record))])
            if name == "peer, defaults" and record.operations:
                notes += [
                    f"A step's {kind}: pet {count:,}, the peer {record.operations[kind]:,}, "
                    f"a share of {count / record.operations[kind]:.2f}"
                    for kind, count in pet.operations.items()
                ]
            if name == "pet, full":
                step = ratios(round_seconds(pet), round_seconds(record))
                notes.append(f"LoRA's step against full's: {step}")
    header = interleave(
        ["training, tokens/s", "prediction, tokens/s", "peak memory, MB"],
        ["pet's lead", "pet's lead", "pet's share"],
    )
    return "\n\n".join([markdown(["", *header], rows), *notes])


def rates(work: Workload, records: list[Record]) -> list[str]:
    tokens = [work.tokens(batches) for batches in work.rounds] * len(records)
    training = [seconds for record in records for seconds in round_seconds(record)]
    predicting = [seconds for record in records for seconds in record.seconds.get("prediction", [])]
    return [
        ratios(tokens, training, ",.0f"),
        ratios(tokens, predicting, ",.0f") if predicting else "",
        f"{max(record.peak_mb['training'] for record in records):,.0f}",
    ]


def leads(pet: Record, other: Record) -> list[str]:
    predicting = other.seconds.get("prediction")
    return [
        ratios(round_seconds(other), round_seconds(pet)),
        ratios(predicting, pet.seconds["prediction"]) if predicting else "",
        f"{pet.peak_mb['training'] / other.peak_mb['training']:.2f}",
    ]


def interleave(first: list[str], second: list[str]) -> list[str]:
    return list(chain(*zip(first, second, strict=True)))


def share_of_limit(work: Workload, pet: Record, name: str, rate: float) -> str:
    rounds = zip(work.rounds, round_seconds(pet), strict=True)
    shares = [necessary_operations(work, batches) / seconds / rate for batches, seconds in rounds]
    return f"Share of the limit, at {name}'s best of {rate / 1e9:,.0f} GFLOPS: {summary(shares, '.0%')}"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    names = partial(str.split, sep=",")
    parser.add_argument("--parts", type=names, default=PARTS, help=f"some of {','.join(PARTS)}")
    parser.add_argument("--models", type=names, default=["roberta-base", "minilm"])
    parser.add_argument("--tasks", type=names, default=["rte", "cola"])
    parser.add_argument("--rounds", type=int, help="5 by default, and 3 against the peers with full")
    parser.add_argument("--steps-per-turn", type=int, help="by default, about a second's")
    parser.add_argument("--peers-only", action="store_true", help="only the default and the grouped peer")
    parser.add_argument("--sweep-rows", type=int, default=480, help="training rows of each job in the sweep")
    parser.add_argument("overrides", nargs="*", help="pet's keys, such as hardware=cpu")
    arguments = parser.parse_args()
    if unknown := {*arguments.parts} - {*PARTS}:
        parser.error(f"--parts has no {unknown.pop()}. Choose from {','.join(PARTS)}.")

    for part, model, task in product(arguments.parts, arguments.models, arguments.tasks):
        if part in METHODS:
            overrides = [f"model={model}", f"task={task}", *arguments.overrides]
            rounds = arguments.rounds or (5 if part == "lora" else 3)
            work = workload_of(
                overrides, STEPS_PER_TURN.get((model, task), 2), rounds, arguments.steps_per_turn
            )
            print(f"\n{model} on {task}, against peers with {part}; {work.hardware}\n", flush=True)
            print(compare(work, part, arguments.peers_only), flush=True)
    if "decoder" in arguments.parts:
        work = workload_of(
            [*DECODER, *arguments.overrides], 1, arguments.rounds or 5, arguments.steps_per_turn
        )
        print(f"\nA decoder completes translations, against peers with lora; {work.hardware}\n", flush=True)
        print(compare(work, "lora", arguments.peers_only), flush=True)
    if "generation" in arguments.parts:
        print("\nA decoder answers questions\n", flush=True)
        print(compare_generation(arguments.overrides, arguments.rounds or 5), flush=True)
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
