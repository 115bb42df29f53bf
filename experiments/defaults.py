"""The evidence for pet's defaults, from validation scores alone.

    python experiments/defaults.py targets head rates spots lengths

PET_DATA_DIR must hold stsb, semeval14, banking77 and multi30k. A run that `defaults/runs.csv` has is not
repeated, so delete its rows after changing a default on which they depend.
"""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor
from functools import partial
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
    "roberta-base": _SAMPLE(640, 1, 150),
    "smollm2": _SAMPLE(256, 1, 48),
}
# These learning rates are for a hidden size of 768.
LADDER = [float(f"{digit}e{power}") for power in range(-7, 1) for digit in (1, 3)]
# The search for each method starts at a guess, and that for a new method at its default.
_GUESSES = {
    3e-05: "child_tuning_free full l2sp lora_ga mixout",
    0.0001: "lora_plus olora pissa",
    0.0003: "child_tuning diff_pruning dora embeddings eva head lora miss oft parallel_adapter sam",
    0.001: "adapter bitfit other p_tuning reft",
    0.003: "adalora compacter ia3 layernorm lora_fa magnitude prefix prompt random",
    0.01: "vera",
}
_LORA = "peft.default_lr=0.0005"
_FAMILIES = [
    "lora",
    "full",
    "adapter",
    "parallel_adapter",
    "sam",
    "diff_pruning",
    "ia3",
    "prefix",
    "p_tuning",
]
_TIE = 0.5  # Two learning rates tie if their scores are within this many points.
_RUIN = 5.0  # A run is ruined if it ends this many points below one with a third of its learning rate.


def trial(model: str, task: str, keys: str) -> Trial:
    return Trial(model, task, f"{SIZES[model]} {keys}")


def default_of(method: str) -> float:
    return yaml.safe_load((CONF / "peft_method" / f"{method}.yaml").read_text())["default_lr"]


def at_rung(model: str, task: str, method: str, rung: int) -> Scores:
    return scores_of(trial(model, task, f"peft={method} peft.default_lr={LADDER[rung]:g}"))


def on_tiny(method: str, rung: int) -> float:
    """Judge runs by their last step, since the choice of a checkpoint would hide a ruin."""
    return fmean(at_rung("tiny", task, method, rung).last for task in TASKS)


def on_minilm(method: str, rung: int) -> float:
    return at_rung("minilm", "stsb", method, rung).last


def best_rung(method: str) -> int:
    """Find the highest learning rate that ties with the best for tiny."""
    mean = partial(on_tiny, method)
    guess = next((lr for lr, names in _GUESSES.items() if method in names.split()), default_of(method))
    best = min(range(len(LADDER)), key=lambda rung: abs(log(LADDER[rung] / guess)))
    while mean(best - 1) > mean(best) + _TIE:
        best -= 1
    top = max(mean(best - 1), mean(best))
    while mean(best + 1) >= top - _TIE:
        best, top = best + 1, max(top, mean(best + 1))
    return best


def safe_rung(method: str) -> int:
    """Lower tiny's best learning rate until tripling it ruins neither tiny nor minilm."""

    def is_safe(rung: int) -> bool:
        if on_tiny(method, rung + 1) < on_tiny(method, rung) - _RUIN:
            return False
        # Against the probe too, since a rate may be ruined already before it is tripled.
        own = at_rung("minilm", "stsb", method, rung)
        return on_minilm(method, rung + 1) >= max(own.last, own.probe or 0) - _RUIN

    safe = best_rung(method)
    while not is_safe(safe):
        safe -= 1
    return safe


def rate_row(method: str) -> list[str]:
    safe, keys = LADDER[safe_rung(method)], f"peft={method} peft.default_lr={default_of(method):g}"
    trials = [*(trial("tiny", task, keys) for task in TASKS), trial("minilm", "stsb", keys)]
    scores = (f"{scores_of(each).last:.1f}" for each in trials)
    return [f"`{method}`", f"{safe:g}", f"{default_of(method):g}", *scores]


def rates(pool: Executor) -> None:
    methods = sorted(path.stem for path in (CONF / "peft_method").glob("*.yaml"))
    columns = ["method", "safe", "default", *TASKS, "minilm"]
    print(markdown(columns, pool.map(rate_row, methods)), end="\n\n")


def spots(pool: Executor) -> None:
    """Try each family's default learning rate on two larger models."""
    columns = {f"`{method}`": f"peft={method} peft.default_lr={default_of(method):g}" for method in _FAMILIES}
    rows = [trial("roberta-base", "stsb", ""), trial("smollm2", "multi30k", "")]
    compare(pool, rows, {"untrained": "train.epochs=0", **columns})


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
        ("minilm", 200, (6, 24)),
        ("tiny", 200, (6, 24, 48)),
        ("tiny", 800, (6, 12)),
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
    study.__name__: study for study in (targets, head, rates, spots, lengths)
}

if __name__ == "__main__":
    with ProcessPoolExecutor(os.cpu_count(), get_context("spawn")) as workers:
        for name in sys.argv[1:]:
            STUDIES[name](workers)
