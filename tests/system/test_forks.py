"""Nothing starts CUDA in the process from which jobs are forked, whatever is installed."""

import os
import subprocess
import sys

import pytest

from pet.system import processes
from tests.samples import results

# `make demo` and the README's study, with a small model and one seed.
DEMO = ["experiment=demo", "task=demo", "seed=0", "study=default", "data.max_eval_rows=8"]
README = ["task=stsb", "peft=lora,adapter,sam,bitfit", "budget=0.5%", "peft.burn_in=1"]
SWEEP = """
import sys
from pet.cli.main import main
from pet.system.processes import start_method
status = main(sys.argv[1:])
print("Jobs start by", start_method())
sys.exit(status)
"""


def swept(job, *settings, environment):
    command = [sys.executable, "-c", SWEEP, "-m", *job[1:], "hardware=auto", "train.max_steps=2", *settings]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def at_start_up(folder, code):
    """Return the variable under which every Python process runs this code first."""
    starter = folder / "sitecustomize.py"
    earlier = getattr(sys.modules.get("sitecustomize"), "__file__", None)
    starter.write_text(f"import runpy\n{f'runpy.run_path({earlier!r})' if earlier else ''}\n{code}")
    return {"PYTHONPATH": os.pathsep.join([str(folder), *filter(None, [os.environ.get("PYTHONPATH")])])}


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("has_bitsandbytes", "under_mig", "precision"),
    [
        (True, False, "auto"),
        pytest.param(True, True, "auto", marks=[pytest.mark.pretend_gpu, pytest.mark.thorough]),
        pytest.param(False, True, "fp16", marks=pytest.mark.pretend_gpu),
        pytest.param(False, False, "fp16", marks=pytest.mark.thorough),
    ],
)
def test_a_sweep_forks_its_jobs_and_runs_to_its_verdict(
    job, study, tmp_path, has_bitsandbytes, under_mig, precision
):
    environment = {"CUDA_VISIBLE_DEVICES": "MIG-0000"} if under_mig else {}
    if not has_bitsandbytes:
        environment |= at_start_up(tmp_path, "import sys; sys.modules['bitsandbytes'] = None")
    printed = swept(
        job, *(README if under_mig else DEMO), f"hardware.precision={precision}", environment=environment
    )
    assert "Verdict" in printed
    assert "Jobs start by forkserver" in printed
    assert [result["spec"]["precision"] != "fp32" for result in results(study)] == [True] * (3 + under_mig)


@pytest.mark.gpu
@pytest.mark.thorough
def test_if_some_library_starts_cuda_when_it_is_imported_jobs_start_without_forking(job, tmp_path):
    environment = at_start_up(tmp_path, "import torch; torch.cuda.init()")
    assert "Jobs start by spawn" in swept(job, "task=rte", "seed=0,1", environment=environment)


def test_on_a_mac_a_job_starts_without_forking(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    assert processes.start_method.__wrapped__() == "spawn"
    monkeypatch.undo()
    monkeypatch.setenv("NOTE", "passed on")
    # A fork would find torch imported.
    seen = processes.isolated(lambda: ("torch" in sys.modules, os.environ["NOTE"]), "spawn")
    assert seen == (False, "passed on")
