"""How sweeps scale: memory and overhead over 50 jobs, and the time of a report over 1,000 runs.

make bench-sweep
"""

import json
import subprocess
import sys
import tempfile
import time
from itertools import product
from pathlib import Path

import numpy as np
import psutil

from pet.system.files import json_line

PET = [sys.executable, "-m", "pet"]
JOB = ["task=demo", "model=tiny", "train.max_steps=2", "data.max_eval_rows=16", "wandb.mode=disabled"]
JOBS, TASKS, METHODS, SEEDS, ROWS = 50, 10, 10, 10, 1500


def sweep(folder: Path) -> None:
    command = [*PET, "-m", *JOB, f"seed=range({JOBS})", f"output_dir={folder}"]
    resident, clock = [], []
    with psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        for line in process.stderr:
            if line.startswith("Job "):
                # The sweep and its fork server. The jobs are the server's children.
                resident.append(sum(p.memory_info().rss for p in [process, *process.children()]) / 2**20)
                clock.append(time.monotonic())
    if process.returncode:
        raise SystemExit(f"This failed: {' '.join(command)}")
    results = [json.loads(path.read_text()) for path in folder.glob("default/*/result.json")]
    peaks = [result["cost"]["peak_memory_mb"] for result in results]
    print(f"{len(results)} jobs of two steps: {np.median(np.diff(clock)):.1f} s each")
    print(f"the sweep's own processes: {resident[1]:.0f} MB at job 2, {resident[-1]:.0f} MB at job {JOBS}")
    print(f"the jobs' peaks: {min(peaks)} to {max(peaks)} MB")


def report(real: Path, folder: Path) -> None:
    """Over copies of a real run, with made-up predictions."""
    random, result = np.random.default_rng(0), json.loads((real / "result.json").read_text())
    row = json.loads((real / "predictions" / "test.jsonl").read_text().partition("\n")[0])
    label, other, *_ = row["scores"]
    right, wrong = (json_line(row | {"label": label, "prediction": answer}) for answer in (label, other))
    for task, method, seed in product(range(TASKS), range(METHODS), range(SEEDS)):
        run = folder / f"{task}-{method}-{seed}"
        (run / "predictions").mkdir(parents=True)
        hits = random.random(ROWS) < 0.7 + method / 100
        (run / "predictions" / "test.jsonl").write_text("".join(right if hit else wrong for hit in hits))
        curve = ({"step": step, "validation/accuracy": random.uniform(0.6, 0.8)} for step in range(1, 21))
        (run / "history.jsonl").write_text("".join(map(json_line, curve)))
        result["rows"]["test"], result["metrics"]["test"]["accuracy"] = ROWS, hits.mean()
        names = {"task": f"task{task}", "method": f"method{method}", "seed": seed}
        (run / "result.json").write_text(json.dumps(result | names))
    began = time.monotonic()
    subprocess.run([*PET, "report", str(folder)], stdout=subprocess.DEVNULL, check=True)
    print(
        f"a report over {TASKS * METHODS * SEEDS:,} runs of {ROWS:,} rows: {time.monotonic() - began:.0f} s"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sweep(Path(scratch))
        report(next(Path(scratch).glob("default/*/result.json")).parent, Path(scratch, "large"))
