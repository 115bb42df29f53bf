"""False claims on real runs: the seeds of one method, dealt at random into methods that are truly equal.

pet -m task=mrpc model=tiny peft=lora 'seed=range(12)' study=twelve
python experiments/dealing.py multirun/twelve
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from verdicts import judged

import pet
from pet.study.evidence import panel_of

DEALS, SEEDS = 2000, 3


def main() -> None:
    runs = [*pet.compare(Path(sys.argv[1])).contests[0].recommended.runs.values()]
    random, reports = np.random.default_rng(0), []
    for _ in range(DEALS):
        hands = random.permutation(len(runs))[: len(runs) // SEEDS * SEEDS].reshape(-1, SEEDS)
        panel = panel_of({name: [runs[n] for n in hand] for name, hand in enumerate(hands)}, "test", 1)
        paired = {name: replace(sample, seeds=range(SEEDS)) for name, sample in panel.samples.items()}
        reports.append(judged(replace(panel, samples=paired)))
    width = np.median([lead.half_width for each in reports for lead in each.leads.values()])
    claims = np.mean([each.claims_a_difference for each in reports])
    print(f"{len(runs)} runs, dealt {DEALS:,} times into {len(runs) // SEEDS} methods of {SEEDS} seeds.")
    print(f"Reports that claim a difference: {claims:.1%}. Median half-width: {width:.1f} points.")


if __name__ == "__main__":
    main()
