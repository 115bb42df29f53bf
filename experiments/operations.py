"""The operations that a LoRA step dispatches on a GPU. Launching them bounds a small model's speed there.

    make bench-operations

The count does not depend on the card's speed, so the tests' pretend GPU serves.
"""

import sys
from functools import partial

import own
import peers
from tables import markdown
from training import PET
from turns import Contender, in_turns
from workload import LORA, workload_of


def main() -> None:
    work = workload_of(["model=roberta-base", "task=demo", "hardware=gpu", *sys.argv[1:]], 1, rounds=0)
    contenders: dict[str, Contender] = {
        PET: partial(own.contend, work, method=LORA),
        "Trainer + peft": partial(peers.contend, work, lora=True),
    }
    counts = {name: record.operations for name, record in in_turns(contenders).items()}
    rows = [
        [name, *(cell for kind, n in found.items() for cell in (f"{n:,}", f"{counts[PET][kind] / n:.2f}"))]
        for name, found in counts.items()
    ]
    print(f"{work.hardware}\n")
    print(markdown(["", *(cell for kind in counts[PET] for cell in (kind, "pet's share"))], rows))


if __name__ == "__main__":
    main()
