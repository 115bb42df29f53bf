"""Made-up run folders, with scores chosen by the test."""

import json

import numpy as np

from pet.system.files import fingerprint
from tests.samples import write_jsonl

_CLASSES = ["no", "yes"]


def write_run(root, method="lora", seed=0, test=0.8, validation=None, rows=400, **changes):
    """Every run gets the same rows wrong first, so that equal scores mean equal predictions.

    `changes` are keys of the result, or `lr`, `curve`, `wrong` (the rows), `trainable`, `seconds`,
    `line` (a function of the row that adds to its prediction), and sections of the spec as in
    `spec_train={"steps": 20}`.
    """
    lr, task = changes.pop("lr", 1e-3), changes.get("task", "rte")
    wrong = {*changes.pop("wrong", range(round((1 - test) * rows)))}
    line = changes.pop("line", lambda row: {})
    test = 1 - len(wrong) / rows
    validation = test if validation is None else validation
    missed = {"test": wrong, "validation": range(round((1 - validation) * rows))}
    spec = {
        "seed": seed,
        "task": {"name": task},
        "data": {"rows": {"train": "a" * 64, "test": fingerprint([task, rows])}},
        "method": {"name": method},
        "optimizer": {"name": "adamw", "lr": lr, "head_lr": 1e-3},
        "train": {"steps": 30},
    }
    for key in [key for key in changes if key.startswith("spec_")]:
        spec[key[5:]] = spec.get(key[5:], {}) | changes.pop(key)
    curve = changes.pop("curve", [validation - 0.1, validation, validation - 0.01])
    identity = fingerprint([spec, changes.get("model")])[:12]
    result = {
        **{"format": 1, "status": "finished", "task": task, "model": "org/base", "method": method},
        **{"seed": seed, "identity": identity, "metric": "accuracy", "steps": 30, "epochs": 3},
        "command": ["pet", f"task={task}", f"peft={method}", f"seed={seed}"],
        "parameters": {"trainable": changes.pop("trainable", 1000), "head": 10, "backbone": 200_000},
        "rows": {"validation": rows, "test": rows},
        "metrics": {
            "validation": {"accuracy": validation, "loss": 0.5},
            "test": {"accuracy": test, "loss": 0.5},
        },
        "cost": {"train_seconds": changes.pop("seconds", 60), "peak_memory_mb": 900, "artifact_bytes": 10**6},
        "spec": spec,
        "environment": {"versions": {"torch": "2.13"}, "device": "CPU", "threads": 2, "load": 0},
    } | changes
    folder = root / f"run-{identity}"
    history = [{"step": 10 * n, "validation/accuracy": score} for n, score in enumerate(curve, start=1)]
    write_jsonl(folder / "history.jsonl", history)
    (folder / "result.json").write_text(json.dumps(result))
    for split, its_wrong in missed.items():
        predictions = [
            {
                "index": row,
                "label": _CLASSES[row % 2],
                "prediction": _CLASSES[(row + (row in its_wrong)) % 2],
                "scores": dict.fromkeys(_CLASSES, 0.5),
                **line(row),
            }
            for row in range(rows)
        ]
        write_jsonl(folder / "predictions" / f"{split}.jsonl", predictions)
    return folder


def write_runs(root, method, tests, **changes):
    return [write_run(root, method, seed, test, **changes) for seed, test in enumerate(tests)]


def write_failure(root, method="lora", seed=0, diverged=True, error="The loss became NaN.", **changes):
    return write_run(
        root, method, seed, status="failed", error=error, diverged=diverged, metrics={}, **changes
    )


def write_varied_study(root, odd="odd"):
    """Something of everything that a report shows. `odd` stands wherever a user's text can."""
    random = np.random.default_rng(0)
    for task in ("rte", odd):
        for seed in range(3):

            def run(method, level, seed=seed, task=task, **changes):
                score = level + random.normal(0, 0.005)
                write_run(root, method, seed, score, task=task, model=f"org/{odd}", **changes)

            run("head", 0.62, trainable=0, seconds=20)
            run(odd, 0.78, seconds=90)
            run("lora", 0.78, trainable=1000, spec_method={"r": 4})
            run("lora", 0.82, trainable=4000, seconds=70, spec_method={"r": 16})
            run("lora", 0.80, trainable=4000, spec_method={"r": 16}, spec_data={"drop": 0.1})
        write_run(root, odd, 0, 0.7, task=task, model=f"org/{odd}", lr=1e-4)
        write_failure(root, odd, 0, task=task, model=f"org/{odd}", lr=1e-2, error=odd)
