"""The evidence for pet's defaults, from validation scores alone.

    python experiments/defaults.py targets head rates lengths

PET_DATA_DIR must hold stsb, semeval14, banking77 and multi30k. A run that `defaults/runs.csv` has is not
repeated, so delete its rows after changing a default on which they depend.
"""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor
from math import log
from multiprocessing import get_context
from statistics import fmean

import yaml
from tables import markdown
from trials import Scores, Trial, scores_of

from pet.config.command import CONF

TASKS = ["stsb", "semeval14", "banking77"]
_SAMPLE = "data.max_train_rows={} train.epochs={} data.max_eval_rows={}".format
_AT_THE_END = "train.eval_every=10000"
SIZES = {
    "tiny": f"{_SAMPLE(1600, 2, 1000)} {_AT_THE_END}",
    "minilm": _SAMPLE(1000, 1, 300),
    "roberta-base": _SAMPLE(800, 1, 200),
    "smollm2": _SAMPLE(256, 1, 48),
}
# These learning rates are for a hidden size of 768. Two rungs make a factor of about 3.
LADDER = [float(f"{digit}e{power}") for power in range(-7, 1) for digit in (1, 2, 3, 5)]
_LORA = "peft.default_lr=0.0005"
_TIE = 0.5  # The lowest learning rate within this many points of the best is preferred to it.
_RUIN = 5.0  # A run is ruined if it ends this many points below one with a third of its learning rate.


def trial(model: str, task: str, keys: str) -> Trial:
    return Trial(model, task, f"{SIZES[model]} {keys}")


def at_rung(model: str, task: str, method: str, rung: int) -> Scores:
    return scores_of(trial(model, task, f"peft={method} peft.default_lr={LADDER[rung]:g}"))


def best_rung(method: str) -> int:
    """Find the lowest learning rate that ties with the best for tiny.

    Runs are judged by their last step, since the choice of a checkpoint would hide a ruin.
    """

    def mean(rung: int) -> float:
        return fmean(at_rung("tiny", task, method, rung).last for task in TASKS)

    default = yaml.safe_load((CONF / "peft_method" / f"{method}.yaml").read_text())["default_lr"]
    best = min(range(0, len(LADDER), 2), key=lambda rung: abs(log(LADDER[rung] / default)))
    lowest = best - 4  # A method that gains nothing would tie at any lower rate.
    while best > lowest and mean(best - 2) > mean(best) + _TIE:
        best -= 2
    while mean(best + 2) > mean(best) + _TIE:
        best += 2
    top = max(mean(best), mean(best + 2))
    while best > lowest and mean(best - 2) >= top - _TIE:
        best, top = best - 2, max(top, mean(best - 2))
    return best


def choose_rate(method: str) -> list[str]:
    """Lower tiny's best learning rate until tripling it does not ruin minilm."""

    def on_minilm(rung: int) -> float:
        return at_rung("minilm", "stsb", method, rung).last

    def is_ruined(rung: int) -> bool:
        """Compare with a third of the rate, and with a ninth if a third ends below the probe too."""
        lower = at_rung("minilm", "stsb", method, rung - 2)
        is_low = lower.probe is None or lower.last < lower.probe
        return on_minilm(rung) < max(lower.last, on_minilm(rung - 4) if is_low else 0) - _RUIN

    safe = best = best_rung(method)
    while is_ruined(safe + 2):
        safe -= 1
    scores = [at_rung("tiny", task, method, safe).last for task in TASKS] + [
        on_minilm(safe),
        on_minilm(safe + 2),
    ]
    return [f"`{method}`", f"{LADDER[best]:g}", f"{LADDER[safe]:g}", *(f"{score:.1f}" for score in scores)]


def rates(pool: Executor) -> None:
    methods = sorted(path.stem for path in (CONF / "peft_method").glob("*.yaml"))
    columns = ["method", "best for tiny", "default", *TASKS, "minilm", "minilm at three times the rate"]
    print(markdown(columns, pool.map(choose_rate, methods)), end="\n\n")


def head(pool: Executor) -> None:
    """Compare a fresh head with a probe at three learning rates, under LoRA."""
    for model, tasks, lrs in [("tiny", TASKS, "3e-3 6e-4 1.2e-4"), ("minilm", TASKS, "1e-3 2e-4 4e-5")]:
        probes = {f"probe at {lr}": f"{_LORA} optimizer.head_lr={lr}" for lr in lrs.split()}
        columns = {"fresh": f"{_LORA} model.head_init=null", **probes}
        compare(pool, [trial(model, task, "") for task in tasks], columns)


def targets(pool: Executor) -> None:
    """Compare LoRA's targets at about equal sizes: all layers have about four times the parameters."""
    choices = [("[query,value]", 8), ("all", 2), ("[query,value]", 32), ("all", 8)]
    columns = {f"{layers}, r={r}": f"{_LORA} peft.targets={layers} peft.r={r}" for layers, r in choices}
    rows = [Trial("tiny", task, f"{_SAMPLE(2000, 3, 1000)} train.eval_every=1000") for task in TASKS]
    rows += [Trial("minilm", task, _SAMPLE(1000, 1, 300)) for task in TASKS[:2]]
    compare(pool, [*rows, Trial("smollm2", "multi30k", _SAMPLE(256, 1, 48))], columns)


def lengths(pool: Executor) -> None:
    """Compare numbers of epochs, under LoRA at its default learning rate."""
    for model, rows, choices in [
        ("minilm", 200, (6, 24, 48)),
        ("minilm", 800, (6, 12)),
        ("tiny", 3200, (3, 6, 12)),
    ]:
        keys = f"data.max_train_rows={rows} data.max_eval_rows=1000 {_AT_THE_END}"
        columns = {f"{epochs} epochs of {rows:,} rows": f"train.epochs={epochs}" for epochs in choices}
        compare(pool, [Trial(model, task, keys) for task in TASKS], columns)


def compare(pool: Executor, rows: Sequence[Trial], columns: Mapping[str, str]) -> None:
    """Print the last validation score of each row's trial with each column's keys added."""
    trials = [[row._replace(keys=f"{row.keys.strip()} {keys}") for keys in columns.values()] for row in rows]
    pending = [[pool.submit(scores_of, own) for own in cells] for cells in trials]
    scores = ([f"{cell.result().last:.1f}" for cell in cells] for cells in pending)
    lines = ([row.model, row.task, *own] for row, own in zip(rows, scores, strict=True))
    print(markdown(["model", "task", *columns], lines), end="\n\n")


STUDIES: dict[str, Callable[[Executor], None]] = {
    study.__name__: study for study in (targets, head, rates, lengths)
}

if __name__ == "__main__":
    with ProcessPoolExecutor(os.cpu_count(), get_context("spawn")) as workers:
        for name in sys.argv[1:]:
            STUDIES[name](workers)
