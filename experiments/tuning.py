"""How good `tune`'s learning rate is, and what it costs, by replaying its search on full runs.

    pet experiment=tuning_curves jobs=2
    python experiments/tuning.py multirun/tuning_curves

Each search starts from one rate of the grid and sees two seeds. A third seed's test score judges it.
"""

import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import permutations, product
from math import inf, log
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from pet.config.schema import TRIAL_SEEDS
from pet.runs.folder import read_history
from pet.study.choice import EXTENSIONS
from pet.study.records import RunRecord, read_records
from pet.sweep.tuning import Trial, TrialScore, search

Curves = Mapping[tuple[float, int], RunRecord]
"""One method's runs on one task, by learning rate and seed."""


class Outcome(NamedTuple):
    is_near: bool  # Whether it started within half a step of the best rate.
    shortfall: float  # In points, from the mean test score of the best rate.
    runs: float  # The steps spent beyond those of the reported seeds, in full runs.
    lost: float = 0.0  # How much better on validation another rate that it tried would have ended.


def nearest(curves: Curves, lr: float, seed: int) -> RunRecord:
    """A rate beyond the grid counts as the grid's last."""
    return curves[min((rate for rate, _ in curves), key=lambda rate: abs(log(rate / lr))), seed]


def final(run: RunRecord, split: str) -> float:
    return run.result.score(split) if run.result.finished else -inf


def at_cut(run: RunRecord) -> TrialScore:
    result = run.result
    key, cut = f"validation/{result.metric}", result.spec["train"]["steps"] // 3
    for line in read_history(run.folder):
        if line["step"] == cut and key in line:
            return TrialScore("validation/collapsed" not in line, 100 * line[key], -line["validation/loss"])
    return TrialScore(False)


def by_full_trials(curves: Curves, centre: float, seed: int) -> tuple[float, int]:
    """Whole steps alone, each run to its end. The winner's run counts as a seed, and so costs nothing."""
    rates = [centre / 3, centre, centre * 3]
    for extensions in range(EXTENSIONS + 1):
        best = max(sorted(rates), key=lambda lr: final(nearest(curves, lr, seed), "validation"))
        if extensions == EXTENSIONS or min(rates) < best < max(rates):
            break
        rates.append(best / 3 if best == min(rates) else best * 3)
    return best, len(rates) - 1


def replayed(curves: Curves) -> Iterator[tuple[Outcome, Outcome]]:
    """Yield the outcome of `tune` and that of full trials, for each centre and each order of the seeds."""
    rates, seeds = (sorted({*column}) for column in zip(*curves, strict=True))
    best, best_lr = max((fmean(final(curves[lr, seed], "test") for seed in seeds), lr) for lr in rates)
    trial_scores = {run: at_cut(run) for run in curves.values()}
    for centre, (*seen, unseen) in product(rates[2:-2], permutations(seeds, 3)):

        def score(trial: Trial, seen: list[int] = seen) -> TrialScore:
            return trial_scores[nearest(curves, trial.lr, seen[TRIAL_SEEDS.index(trial.seed)])]

        trials, _, winner = search(centre, 3, score)
        assert winner
        ends = {lr: final(nearest(curves, lr, seen[0]), "validation") for lr, _ in trials}
        theirs, runs = by_full_trials(curves, centre, seen[0])
        own, other = (best - final(nearest(curves, lr, unseen), "test") for lr in (winner, theirs))
        is_near, lost = 0.5 < centre / best_lr < 2, max(ends.values()) - ends[winner]
        yield Outcome(is_near, own, len(trials) / 3, lost), Outcome(is_near, other, runs)


def main() -> None:
    settings: dict[tuple[str, str], dict[tuple[float, int], RunRecord]] = defaultdict(dict)
    for run in read_records(Path(sys.argv[1]))[0]:
        settings[run.result.task, run.result.method][run.result.lr, run.result.seed] = run
    tuned, full = zip(*(pair for curves in settings.values() for pair in replayed(curves)), strict=True)

    print("| search | starts | searches | points below the best rate | cost, in full runs |")
    print("| --- " * 5 + "|")
    for name, outcomes in {"`tune=3`": tuned, "full trials, without half steps": full}.items():
        for start, own in {"anywhere": outcomes, "near the best": [o for o in outcomes if o.is_near]}.items():
            shortfall, runs = fmean(o.shortfall for o in own), fmean(o.runs for o in own)
            print(f"| {name} | {start} | {len(own)} | {shortfall:.2f} | {runs:.1f} |")
    for points in (0, 1, 2):
        share = fmean(outcome.lost > points for outcome in tuned)
        print(f"Searches that drop a rate that would have ended more than {points} ahead: {share:.0%}.")


if __name__ == "__main__":
    main()
