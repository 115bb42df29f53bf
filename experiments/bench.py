"""pet against transformers' Trainer with peft, against TRL, and against the limit of the machine.

    make bench
    python experiments/bench.py --rows minilm-rte,t5-small --rounds 3 hardware.compile=true

It uses a GPU where there is one, and prints one table in Markdown. A speed-up is how many times as fast pet
was in the same round, and a share of memory is of the other's peak.
"""

import argparse
from collections.abc import Callable, Iterable
from functools import partial

from generating import compare_generation
from pipeline import compare_stages
from starting import compare_start_up
from tables import HEADER, Line, markdown
from training import Training, compare_chats, compare_training
from whole_sweep import compare_sweeps

_TRANSLATING = ["task=multi30k", "task.metric=perplexity", "task.metrics=[]"]
_COMPLETING = [*_TRANSLATING, "task.kind=causal", "task.prompt=English: {text}\nGerman:\n"]
_TRAINING = {
    "roberta-rte": Training("roberta-base, RTE", ["model=roberta-base", "task=rte"], is_large=True),
    "roberta-cola": Training("roberta-base, CoLA", ["model=roberta-base", "task=cola"], 2),
    "minilm-rte": Training("minilm, RTE", ["model=minilm", "task=rte"], 2),
    "minilm-cola": Training("minilm, CoLA", ["model=minilm", "task=cola"], 8),
    "minilm-full": Training("minilm, RTE, `peft=full`", ["model=minilm", "task=rte"], 2, lora=False),
    "smollm2": Training("smollm2, short rows", ["model=smollm2", *_COMPLETING]),
    "t5-small": Training("t5-small, Multi30k", ["model=t5-small", *_TRANSLATING]),
    "bart-base": Training("bart-base, Multi30k", ["model=bart-base", *_TRANSLATING]),
}
ROWS: dict[str, Callable[[argparse.Namespace], Iterable[Line]]] = {
    **{name: partial(compare_training, job) for name, job in _TRAINING.items()},
    "chats": compare_chats,
    "generation": compare_generation,
    "pipeline": compare_stages,
    "start-up": compare_start_up,
    "sweep": compare_sweeps,
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    names = partial(str.split, sep=",")
    parser.add_argument("--rows", type=names, default=[*ROWS], help=f"some of {','.join(ROWS)}")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--steps-per-turn", type=int, help="by default, about a second's")
    parser.add_argument(
        "--trainers-only", action="store_true", help="only the default and the grouped Trainer"
    )
    parser.add_argument("overrides", nargs="*", help="pet's keys, such as hardware=cpu")
    arguments = parser.parse_args()
    if unknown := {*arguments.rows} - {*ROWS}:
        parser.error(f"--rows has no {unknown.pop()}. Choose from {','.join(ROWS)}.")
    print(markdown(HEADER, []), flush=True)
    notes: list[str] = []
    try:
        for line in (line for name in arguments.rows for line in ROWS[name](arguments)):
            print(line, flush=True)
            notes += [f"- {line.work}: {note}" for note in line.notes]
    finally:
        print("", *notes, sep="\n")


if __name__ == "__main__":
    main()
