"""Kills runs at random moments, and holds each to the outputs of one that was left alone.

make soak
"""

import os
import random
import signal
import sys
import time
from collections import Counter
from functools import partial
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory

from pet.cli.main import main
from pet.runs.checkpoints import checkpoints_of
from pet.system.processes import Children, Crashed
from tests import samples

MOMENTS = ["at any time", "in a save", "after a save", "as it ends"]
_SCHEDULE = ["train.epochs=3", "train.eval_every=4", "train.checkpoint_every=2", "model.dropout=0.1"]


def soak(job, scratch, cases, seed, moments=MOMENTS):
    """Counts the kills that struck, by the state that they left."""
    chance, struck = random.Random(seed), Counter()
    for number, settings in enumerate(cases):
        alone, killed = (scratch / f"{name}{number}" for name in ("alone", "killed"))
        command = [*job, *_SCHEDULE, *settings]
        seconds = _run(command, alone, lambda _: False)
        for moment in moments:
            is_time = _clock(moment, killed, chance.uniform(0, seconds), chance)
            if _run(command, killed, is_time) is None:
                struck[_state(killed)] += 1
        _run(command, killed, lambda _: False)
        [expected], [found] = (list(folder.glob("default/*")) for folder in (alone, killed))
        assert samples.outputs(found) == samples.outputs(expected), settings
        assert {path.name for path in found.iterdir()} == {path.name for path in expected.iterdir()}, settings
    return struck


def _run(command, output, is_time):
    """The seconds that it took, or None if it was killed."""
    (pid := output.with_suffix(".pid")).unlink(missing_ok=True)
    with Children() as children:
        children.start(0, partial(_pet, pid, [*command, f"output_dir={output}"]))
        samples.wait_for(lambda: pid.exists() and pid.read_text())
        began = time.monotonic()
        while not (ended := children.ended(0.0005)):
            if is_time(time.monotonic() - began):
                os.kill(int(pid.read_text()), signal.SIGKILL)
                ended = children.ended()
                break
    if isinstance(ended[0], Crashed):
        return None
    assert ended[0] == 0, output.with_suffix(".log").read_text()
    return time.monotonic() - began


def _pet(pid, arguments):
    pid.write_text(str(os.getpid()))
    with pid.with_suffix(".log").open("a") as log:
        for stream in (1, 2):
            os.dup2(log.fileno(), stream)
    return main(arguments)


def _clock(moment, output, seconds, chance):
    def newest():
        return [path for run in output.glob("default/*") for path in checkpoints_of(run)][-1:]

    def saved():
        seen.update(newest())
        return len(seen) > saves

    seen, saves = {*newest()}, chance.randint(1, 3)
    return {
        "at any time": lambda now: now >= seconds * 0.7,
        "in a save": lambda _: saved() and _state(output) == "in a save",
        "after a save": lambda _: saved() and chance.random() < 0.1,
        "as it ends": lambda _: any(output.glob("default/*/artifact")) and chance.random() < 0.1,
    }[moment]


def _state(output):
    signs = {"as it ended": "artifact", "in a save": "checkpoints/.draft", "in training": "attempt.json"}
    return next(
        (name for name, sign in signs.items() if any(output.glob(f"default/*/{sign}"))), "as it began"
    )


if __name__ == "__main__":
    optimizers = cycle(["adamw", "radam", "adafactor", "adam", "muon"])
    every = [[f"peft={method}", f"optimizer={next(optimizers)}"] for method in samples.METHODS]
    every += [["peft=sam", "hardware.processes=2"], ["peft=full", "hardware=fsdp", "hardware.device=cpu"]]
    with TemporaryDirectory() as temporary:
        root = Path(temporary)
        for split, count in {"train": 60, "validation": 12, "test": 40}.items():
            samples.write_jsonl(root / "rte" / f"{split}.jsonl", samples.learnable_rows("rte", split, count))
        # Wide enough for the kernels, the threads and the prepacked weights to take part.
        model = samples.save_model(root / "model", hidden_size=128, intermediate_size=256)
        kills = soak([*samples.quick_job(model, root, root), "train.batch_size=16"], root, every, seed=0)
    print(f"{len(every)} runs ended bit for bit as if left alone, after {kills.total()} kills:")
    print(", ".join(f"{count} {state}" for state, count in kills.most_common()))
    if kills.total() < 50 or not kills["in a save"]:
        sys.exit("Too few of the kills struck to show anything.")
