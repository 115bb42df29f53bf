"""Sweeps on a real Slurm: make test-slurm."""

import signal
import threading

import pytest

from tests.processes import let_go, notes, started, waiting
from tests.samples import outputs, results, wait_for
from tests.slurm import empty_the_queue, running_slurm, slurm

SLURM = "hydra/launcher=submitit_slurm"


@pytest.fixture(scope="module")
def cluster(request, tmp_path_factory):
    if not request.config.getoption("--slurm"):
        pytest.skip("make test-slurm runs these")
    with pytest.MonkeyPatch.context() as patch, running_slurm(tmp_path_factory.mktemp("slurm"), patch):
        yield


@pytest.fixture(autouse=True)
def impatient_scheduler(cluster, tmp_path, monkeypatch):
    """Slurm holds a requeued job back for two minutes."""

    def hurry():
        while not done.wait(1):
            for line in slurm("squeue", "-h", "-r", "-t", "PD", "-o", "%i %r").splitlines():
                if line.endswith("BeginTime"):
                    slurm("scontrol", "update", f"job={line.split()[0]}", "StartTime=now")

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    done = threading.Event()
    (thread := threading.Thread(target=hurry)).start()
    yield
    done.set()
    thread.join()
    empty_the_queue()


def test_tuning_sends_an_array_for_each_round_and_ends_in_a_report(sweep, study):
    printed = sweep(SLURM, "peft=head,bitfit", "tune=2", "seed=0,1")
    assert printed.err.count("Slurm has them as") >= 3
    statuses = [result["status"] for result in results(study)]
    assert ({*statuses}, statuses.count("finished")) == ({"finished", "stopped"}, 4)
    assert "Verdict" in printed.out


@pytest.mark.parametrize("layout", ["hardware.processes=1", "hardware.processes=2"])
@pytest.mark.parametrize("cause", ["time limit", "preemption"])
def test_a_job_that_loses_its_node_saves_is_requeued_and_resumes(sweep, run, odd, study, cause, layout):
    def preempt():
        waiting(int(layout[-1]))
        slurm("sbatch", "--partition=urgent", "--cpus-per-task=2", "--wrap=true")

    settings = [*odd, "peft=odd", "peft.does=wait", layout]
    if cause == "preemption":
        threading.Thread(target=preempt).start()
    # Slurm may signal up to a minute early, which must still be after the third step.
    limit = ["hydra.launcher.timeout_min=2", "hydra.launcher.signal_delay_s=30"]
    sweep(SLURM, *settings, *(limit if cause == "time limit" else []))
    assert [note["step"] for note in notes(rank=0)] == [1, 2, 3, 4, 5, 6]
    assert [result["resumes"] for result in results(study)] == [1]
    let_go()
    alone = run(*settings, "study=alone").path
    assert outputs(study / alone.name) == outputs(alone)


@pytest.mark.parametrize("comes_back", ["early", "late"])
def test_jobs_outlive_a_logout_and_nothing_is_sent_twice(sweep, job, odd, study, command, comes_back):
    settings = [SLURM, *odd, "peft=odd", "peft.does=wait", "seed=0,1,2"]
    with started("-m", *job, *settings) as process:
        waiting(2)
        process.send_signal(signal.SIGHUP)
        assert "scancel" in process.communicate(timeout=30)[1]
    assert "2 running, 1 queued." in command("status", study)
    if comes_back == "early":
        threading.Timer(15, let_go).start()
    else:
        let_go()
        wait_for((study / "report.html").exists)
        assert len(results(study)) == 3
    printed = sweep(*settings)
    assert "Slurm has them" not in printed.err
    assert ("Waiting for 3 jobs" in printed.err) == (comes_back == "early")
    assert (len(notes(step=1)), "Verdict" in printed.out) == (3, True)


def test_a_job_that_is_cancelled_saves_and_fails_alone(sweep, odd, command, study):
    def cancel():
        waiting()
        slurm("scancel", slurm("squeue", "-h", "-r", "-o", "%i", "-S", "i").split()[0])

    threading.Thread(target=cancel).start()
    settings = [*odd, "peft=odd,head", "peft.does=wait"]
    assert "1 of 2 jobs failed" in sweep(SLURM, *settings, status=1).err
    assert "checkpoint phase1-step3" in command("status", study)


def test_a_jobs_tasks_are_its_processes(sweep, study):
    sweep(SLURM, "hydra.launcher.tasks_per_node=2", "peft=lora")
    assert [result["environment"]["processes"] for result in results(study)] == [2]


def test_what_slurm_refuses_is_a_mistake(sweep):
    message = sweep(SLURM, "hydra.launcher.partition=nope", status=2).err
    assert "nope" in message.partition("Slurm refused the jobs")[2]
