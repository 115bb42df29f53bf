"""A sweep of nine jobs from start to end, against nine runs of a Trainer script."""

import json
import subprocess
import sys
import time
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from tables import Line, ratios, summary
from workload import PLAIN_HEAD, peers_job, plan_of

RANKS, SEEDS = (4, 8, 16), (0, 1, 2)
_JOB = ["task=rte", "model=minilm", "peft=lora", "train.epochs=1", "wandb.mode=disabled"]
_JOB += ["data.max_train_rows=480", "data.max_eval_rows=60"]


def compare_sweeps(asked: Namespace) -> Iterator[Line]:
    """The whole sweep runs after every third script. Each of its runs starts with an empty token cache."""
    overrides, scripts, sweeps = [*PLAIN_HEAD, *_JOB, *asked.overrides], [], []
    grid = [f"peft.r={','.join(map(str, RANKS))}", f"seed={','.join(map(str, SEEDS))}"]
    for seed in SEEDS:
        with TemporaryDirectory() as scratch:
            jobs = [_write_job([*overrides, f"peft.r={r}", f"seed={seed}"], Path(scratch)) for r in RANKS]
            scripts.append(sum(_timed(Path(__file__).with_name("peers.py"), job) for job in jobs))
            places = [f"output_dir={scratch}", f"data.cache_dir={scratch}"]
            sweeps.append(_timed("-m", "pet", "-m", *overrides, *grid, *places))
    lead = ratios([len(SEEDS) * seconds for seconds in scripts], sweeps)
    yield Line("minilm, nine short jobs", f"{summary(sweeps, ',.0f')} s", peer="Trainer scripts", lead=lead)


def _write_job(overrides: list[str], folder: Path) -> Path:
    plan = plan_of(overrides)
    path = folder / f"{plan.identity}.json"
    path.write_text(json.dumps(peers_job(plan, folder / plan.identity)))
    return path


def _timed(*arguments: str | Path) -> float:
    began = time.perf_counter()
    ended = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    if ended.returncode:
        raise SystemExit(f"This failed: python {' '.join(map(str, arguments))}\n{ended.stderr}")
    return time.perf_counter() - began
