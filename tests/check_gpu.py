"""Check pet on this machine's GPU, without a network, and write the results to one file.

It runs the tests that are marked `gpu`, a sweep whose jobs share the card, and the benchmark against both
peers. The models have their real sizes and random weights, and the rows are made up.
"""

import argparse
import os
import platform
import random
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

ROOT = Path(__file__).parents[1]
SECONDS = 460
_NEEDED = (
    "torch transformers accelerate peft hydra pydantic sklearn matplotlib rich pytest hypothesis".split()
)
_LINES_OF_A_FAILURE = 60


def write_rows(folder):
    """Pairs about as long as RTE's, and prompts and answers of some fifty words each."""
    from tests.samples import WORDS, write_jsonl

    generator = random.Random(0)

    def text(median):
        return " ".join(
            generator.choices(WORDS, k=min(200, 1 + round(generator.lognormvariate(0, 0.6) * median)))
        )

    for split, count in {"train": 2400, "validation": 64, "test": 64}.items():
        labels = generator.choices(["entailment", "not_entailment"], k=count)
        pairs = [{"sentence1": text(45), "sentence2": text(10), "label": label} for label in labels]
        write_jsonl(folder / "rte" / f"{split}.jsonl", pairs)
        write_jsonl(
            folder / "multi30k" / f"{split}.jsonl", [{"en": text(40), "de": text(40)} for _ in labels]
        )


def write_inputs(scratch, toy):
    from tests.published import CONFIGS, save_published, shrunk

    write_rows(scratch / "data")
    save_published(scratch / "encoder", shrunk("roberta-base") if toy else CONFIGS["roberta-base"])
    save_published(scratch / "decoder", shrunk("llama3.2", layers=2) if toy else CONFIGS["llama3.2"])


def stages(scratch, toy, device):
    """Each with its title, its share of the time, and its arguments to Python."""
    tests = sorted(str(file) for file in ROOT.glob("tests/**/test_*.py") if "mark.gpu" in file.read_text())
    workers = ["--numprocesses", str(min(8, os.cpu_count()))] if find_spec("xdist") else []
    pytest = ["-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", "-m", "gpu and not thorough"]
    common = [f"data.dir={scratch / 'data'}", f"hardware={device}", "wandb.mode=disabled"]
    encoder, decoder = (f"model.name={scratch / name}" for name in ("encoder", "decoder"))
    sweep = ["-m", "pet", "-m", "task=rte", "peft=lora,sam", "seed=0,1", "budget=0.5%", "peft.burn_in=2"]
    sweep += ["jobs=2", "jobs_per_gpu=2", f"train.max_steps={2 if toy else 20}", f"output_dir={scratch}"]
    bench = ["experiments/bench.py", "--trainers-only", "--rounds", "1" if toy else "3"]
    bench += ["--steps-per-turn", "1" if toy else "4", "--rows"]
    return [
        ("The tests marked gpu", 4, [*pytest, *workers, *tests]),
        ("A sweep with two jobs on the card", 2, [*sweep, *common, encoder]),
        ("roberta-base against the peers", 2, [*bench, "roberta-rte", *common, encoder]),
        ("A decoder like Llama 3.2 1B against the peers", 3, [*bench, "smollm2", *common, decoder]),
    ]


def run(arguments, seconds, scratch):
    """Returns how it ended, and what is worth keeping of its output."""
    paths = [*filter(None, [os.environ.get("PYTHONPATH")]), str(ROOT)]
    offline = {"HF_HUB_OFFLINE": "1", "XDG_CACHE_HOME": str(scratch / "cache"), "COLUMNS": "120"}
    environment = os.environ | offline | {"PYTHONPATH": os.pathsep.join(paths)}
    with (scratch / "out").open("w") as out, (scratch / "err").open("w") as err:
        process = subprocess.Popen(
            [sys.executable, *arguments], cwd=ROOT, env=environment, stdout=out, stderr=err, process_group=0
        )
        try:
            outcome = "failed" if process.wait(seconds) else "passed"
        except subprocess.TimeoutExpired:
            outcome = "ran out of time"
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    printed = [(scratch / name).read_text(errors="replace") for name in ["out", "err"]]
    lines = (printed[0] if outcome == "passed" else "".join(printed)).strip().splitlines()
    return outcome, "\n".join(line[:200] for line in lines[-_LINES_OF_A_FAILURE:])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--results", type=Path, default=Path("check-gpu.md"), help="the file to write")
    parser.add_argument("--toy", action="store_true", help="rehearse with narrow models, on a CPU if need be")
    arguments, deadline = parser.parse_args(), time.monotonic() + SECONDS
    if missing := [name for name in _NEEDED if not find_spec(name)]:
        sys.exit(
            f"{sys.executable} lacks {', '.join(missing)}. Run `make install`, or set PYTHON to another."
        )
    from pet.errors import UserError
    from pet.hardware.gpus import cuda_name, find_device

    try:
        device = find_device("auto" if arguments.toy else "gpu", "`make rehearse-gpu`")
        card = cuda_name(0, "`make rehearse-gpu`") if device == "cuda" else device.upper()
    except UserError as error:
        sys.exit(str(error))
    libraries = ", ".join(f"{name} {version(name)}" for name in _NEEDED[:4])
    sizes = "toy sizes" if arguments.toy else "real sizes"
    parts = [
        f"# pet on {card}\n\nPython {platform.python_version()}, {libraries}; random weights at {sizes}."
    ]
    outcomes = []
    with TemporaryDirectory() as name, ThreadPoolExecutor() as background:
        scratch = Path(name)
        inputs = background.submit(write_inputs, scratch, arguments.toy)  # While the tests run.
        left = stages(scratch, arguments.toy, "cpu" if device == "cpu" else "gpu")
        while left:
            began, shares = time.monotonic(), sum(share for _, share, _ in left)
            title, share, command = left.pop(0)
            # It may take some of the later stages' time, but leaves each a part of its own.
            outcome, output = run(command, (deadline - began) * min(1, 1.5 * share / shares), scratch)
            outcomes.append(outcome)
            print(heading := f"{title}: {outcome}, after {time.monotonic() - began:.0f} s", flush=True)
            parts.append(f"## {heading}\n\n```\n{output}\n```")
            arguments.results.write_text("\n\n".join(parts) + "\n")
            inputs.result()
    print(f"The results are in {arguments.results}.")
    sys.exit({*outcomes} != {"passed"})


if __name__ == "__main__":
    main()
