"""pet at its defaults against a plain Trainer + peft script, by test accuracy on MRPC over five seeds.

    python experiments/level.py

Both train minilm for three epochs on the same rows. A run that `defaults/level.csv` has is not repeated.
"""

import os
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from multiprocessing import get_context
from pathlib import Path
from statistics import fmean, stdev
from tempfile import TemporaryDirectory

from peers import last_accuracy
from scipy.stats import ttest_ind
from tables import markdown
from trials import RECORD, recorded, run_on_one_core
from workload import PLAIN_HEAD, peers_job, plan_of

SEEDS = range(5)
_JOB = ["task=mrpc", "model=minilm", "train.epochs=3", "hardware=cpu"]
_PEER = {
    "lora": ["peft.r=16", "peft.targets=[query,value]", "optimizer.lr=1e-3"],
    "full": ["optimizer.lr=5e-5"],
}


def accuracy(trainer: str, method: str, seed: int) -> float:
    keys = [*_JOB, f"peft={method}", f"seed={seed}"]

    def measure() -> list[float]:
        with TemporaryDirectory() as folder:
            if trainer == "pet":
                share = run_on_one_core(*keys, folder=folder).result["metrics"]["test"]["accuracy"]
            else:
                share = last_accuracy(peers_job(plan_of([*PLAIN_HEAD, *keys, *_PEER[method]]), Path(folder)))
        return [round(100 * share, 2)]

    return recorded(RECORD.with_name("level.csv"), [trainer, method, str(seed)], measure)[0]


def summary(method: str, own: list[float], peers: list[float]) -> list[str]:
    low, high = ttest_ind(own, peers, equal_var=False).confidence_interval()
    means = (f"{fmean(scores):.1f} ± {stdev(scores):.1f}" for scores in (own, peers))
    return [f"`{method}`", *means, f"{fmean(own) - fmean(peers):+.1f} ({low:+.1f} to {high:+.1f})"]


if __name__ == "__main__":
    # Each run has a process of its own, so that pet's settings for the libraries never reach a peer.
    with ProcessPoolExecutor(os.cpu_count(), get_context("spawn"), max_tasks_per_child=1) as pool:
        pending = {
            key: [pool.submit(accuracy, *key, seed) for seed in SEEDS]
            for key in product(["Trainer", "pet"], _PEER)
        }
        scores = {key: [run.result() for run in runs] for key, runs in pending.items()}
    rows = (summary(method, scores["pet", method], scores["Trainer", method]) for method in _PEER)
    print(markdown(["method", "pet", "Trainer + peft", "difference, with its 95% interval"], rows))
