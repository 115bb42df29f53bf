"""Sweeps through submitit's local launcher, which requeues as Slurm does. test_slurm.py has Slurm."""

import os
import signal
import threading
from types import SimpleNamespace

import pytest

from pet.sweep.cluster import Cluster, with_gpus_by_node
from tests.processes import let_go, notes, waiting
from tests.samples import outputs, results

LOCAL, SLURM = "hydra/launcher=submitit_local", "hydra/launcher=submitit_slurm"


@pytest.mark.thorough
def test_a_preempted_job_saves_and_resumes_and_a_killed_one_fails_alone(sweep, run, odd, study):
    def preempt():
        [pid] = waiting()
        os.kill(pid, signal.SIGTERM)
        os.kill(pid, signal.SIGUSR2)

    threading.Thread(target=preempt).start()
    printed = sweep(*odd, LOCAL, "peft=odd", "peft.does=wait,die", status=1)
    assert "Error: 1 of 2 jobs failed." in printed.err
    assert "ended without a result" in printed.err
    assert "Verdict" in printed.out
    assert [note["step"] for note in notes(does="wait")] == [1, 2, 3, 4, 5, 6]
    assert sorted(result.get("resumes", -1) for result in results(study)) == [-1, 1]
    let_go()
    alone = run(*odd, "peft=odd", "peft.does=wait", "study=alone").path
    assert outputs(study / alone.name) == outputs(alone)


@pytest.mark.parametrize(
    ("settings", "precision"),
    [
        ([], "fp32"),
        (["hardware=gpu"], "bf16"),
        (["hardware=auto", "hydra.launcher.gpus_per_node=1"], "bf16"),
        (["hardware=auto", "hydra.launcher.gres=gpu:1", "hardware.precision=fp16"], "fp16"),
    ],
)
def test_the_login_node_plans_for_the_nodes_hardware(sweep, monkeypatch, settings, precision):
    planned = []
    monkeypatch.setattr("pet.sweep.sweeper.show_plan", lambda _, schedule: planned.extend(schedule.jobs))
    sweep(SLURM, *settings, "dry_run=true")
    assert [job.planned.spec["precision"] for job in planned] == [precision]


@pytest.mark.parametrize(
    ("params", "gpus"),
    [
        ({}, 0),
        ({"gres": "tmp:10,gpu:a100:2"}, 2),
        ({"gres": "gpu:a100"}, 1),
        ({"gpus_per_task": 1, "nodes": 2, "tasks_per_node": 4}, 8),
        ({"additional_parameters": {"gpus-per-node": "h100:3"}}, 3),
    ],
)
def test_the_gpus_are_read_from_any_of_the_ways_to_ask_for_them(params, gpus):
    params = {"nodes": 1, "tasks_per_node": 1, "gres": None} | params
    assert Cluster(SimpleNamespace(params=params)).gpus == gpus


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ("jobs=2", "array_parallelism"),
        ("hardware=ddp hardware.processes=4 hydra.launcher.gpus_per_node=2", "gpus_per_node=4"),
        ("hardware=auto hardware.precision=fp16", "a node without a GPU"),
        ("seed=0", "This machine has no Slurm"),
    ],
)
def test_what_cannot_work_on_a_cluster_is_refused(sweep, monkeypatch, study, settings, expected):
    monkeypatch.setenv("PATH", "")
    assert expected in sweep(SLURM, *settings.split(), status=2).err
    assert not study.exists()


def test_fetch_takes_a_sweeps_arguments_and_trains_nothing(command, job, study, tmp_path, model_folder):
    cache = tmp_path / "cache"
    settings = ["task=rte,stsb", "seed=0,1", "hardware=gpu", SLURM, f"data.cache_dir={cache}"]
    lines = command("fetch", *job, *settings).splitlines()
    assert [line.partition(":")[0] for line in lines[:3]] == [str(model_folder()), "rte", "stsb"]
    assert lines[3].startswith("Ready for 4 jobs")
    assert (len([*cache.glob("tokens/*.arrow")]), study.exists()) == (6, False)


@pytest.mark.parametrize(
    ("asked", "by_node"),
    [({"gpus_per_task": 1}, "4"), ({"additional_parameters": {"gpus-per-task": "a100:2"}}, "a100:8")],
)
def test_the_tasks_of_a_node_see_each_others_gpus(asked, by_node):
    from submitit.slurm.slurm import _make_sbatch_string

    params = with_gpus_by_node({"tasks_per_node": 4} | asked)
    script = _make_sbatch_string("true", "logs", ntasks_per_node=params.pop("tasks_per_node"), **params)
    assert [line for line in script.splitlines() if "gpus" in line] == [f"#SBATCH --gpus-per-node={by_node}"]
    assert with_gpus_by_node({"tasks_per_node": 1} | asked) == {"tasks_per_node": 1} | asked
