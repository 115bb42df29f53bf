"""Sweeps that run several jobs at a time, that share their work, and that are stopped."""

import os
import re
import signal
import threading
from types import SimpleNamespace

import pytest
import torch

import pet
from pet.hardware.devices import choose_hardware
from pet.runs.locks import claimed, is_claimed
from pet.sweep.launcher import Local, Slot, share_of_cores, visible_devices
from tests.processes import are_gone, let_go, notes, started, waiting
from tests.samples import config_of, outputs, results, stamps, wait_for


def test_jobs_side_by_side_give_the_serial_results_and_a_crash_fails_alone(sweep, odd, study):
    settings = [*odd, "peft=odd,sam", "hardware.threads=1"]
    watcher = threading.Thread(target=lambda: waiting(2) and let_go())
    watcher.start()
    printed = sweep(*settings, "peft.does=wait,die,wait_too", "jobs=2", status=1)
    watcher.join()
    assert "Error: 1 of 4 jobs failed." in printed.err
    # Neither went past its third step before the other had come to it.
    assert [note["step"] for note in notes() if note["step"] in (3, 4)][:2] == [3, 3]
    if len(os.sched_getaffinity(0)) > 1:
        first, second = (set(note["cores"]) for note in notes(step=3))
        assert not first & second
    sweep(*settings, "peft.does=wait,wait_too", "study=serial")
    serial = [*study.with_name("serial").glob("rte-*")]
    assert len(serial) == 3
    assert all(outputs(folder) == outputs(study / folder.name) for folder in serial)


@pytest.mark.thorough
def test_the_same_sweep_started_twice_shares_out_the_work(sweep, job, odd, study, command):
    settings = [*odd, "peft=odd", "peft.does=wait,nothing", "seed=0,1", "force=true"]

    def let_go_once_the_other_has_begun():
        waiting(3)
        let_go()

    with started("-m", *job, *settings) as other:
        waiting()
        assert re.match(r"running .* MB  rte-", command("status", study))
        threading.Thread(target=let_go_once_the_other_has_begun).start()
        printed = sweep(*settings)
        assert other.wait(60) == 0
    assert len(notes(step=1)) == 4
    assert [result["status"] for result in results(study)] == ["finished"] * 4
    assert 2 <= printed.err.count("Job ") <= 3
    assert "Verdict" in printed.out


@pytest.mark.thorough
def test_a_run_that_another_process_has_is_waited_for_and_taken_over_if_that_dies(run, job, odd, capsys):
    settings = [*odd, "peft=odd", "peft.does=wait", "train.checkpoint_every=2"]
    folder = run(*settings, "dry_run=true").path
    with started(*job, *settings) as other:
        waiting()
        assert is_claimed(folder)
        threading.Timer(2, lambda: (other.kill(), other.wait(), let_go())).start()
        finished = run(*settings)
    assert "Another process is working on" in capsys.readouterr().err
    assert [note["step"] for note in notes()] == [1, 2, 3, 3, 4, 5, 6]
    assert finished.result["resumes"] == 1


def test_a_forced_run_does_not_repeat_what_it_has_waited_for(run, monkeypatch):
    folder = run().path
    (result := folder / "result.json").rename(hidden := folder / "hidden")
    holding = threading.Event()

    def other():
        with claimed(folder):
            holding.set()
            threading.Event().wait(1.5)
            hidden.rename(result)

    threading.Thread(target=other).start()
    holding.wait()
    monkeypatch.delattr("pet.training.loop.Trainer.run")
    assert run("force=true").result["status"] == "finished"


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("stop", "status"),
    [
        pytest.param(lambda pid: os.killpg(pid, signal.SIGINT), 130, marks=pytest.mark.thorough),
        (lambda pid: os.killpg(pid, signal.SIGTERM), 143),
        pytest.param(lambda pid: os.kill(pid, signal.SIGKILL), -9, marks=pytest.mark.thorough),
    ],
    ids=["Ctrl-C", "SIGTERM", "SIGKILL"],
)
def test_a_stopped_sweep_saves_leaves_no_process_and_goes_on(sweep, job, odd, study, command, stop, status):
    settings = [*odd, "peft=head,odd,bitfit", "peft.does=wait,wait_too", "jobs=2"]
    with started("-m", *job, *settings) as process:
        workers = waiting(2)
        wait_for(lambda: results(study))
        stop(process.pid)
        # This ends when every process of the sweep has let go of the pipe.
        errors = process.communicate(timeout=60)[1]
    assert (process.returncode, are_gone(workers), "Traceback" in errors) == (status, True, False)
    saves = status > 0
    assert errors.count("Saved after step 3") == 2 * saves
    assert ("  peft=odd peft.does=wait_too: Saved" in errors) == saves
    assert ("The same command goes on" in errors) == saves
    listed = command("status", study)
    assert "1 finished, 2 interrupted." in listed
    assert listed.count("checkpoint phase1-step3" if saves else "no checkpoint") == 2
    before = stamps(study)
    let_go()
    assert "4 jobs: 1 already finished, 3 to run." in sweep(*settings).err
    assert sorted(result["resumes"] for result in results(study)) == [0, 0, saves, saves]
    assert before.items() < stamps(study).items()


def test_status_lists_failed_and_damaged_runs_with_their_logs(run, odd, study, command, tmp_path):
    finished, damaged = run(), run("seed=1")
    (damaged.path / "result.json").write_text("{")
    with pytest.raises(RuntimeError):
        run(*odd, "peft=odd", "peft.does=raise")
    lines = [" ".join(line.split()) for line in command("status", study.parent).splitlines()]
    score = finished.result["metrics"]["validation"]["accuracy"]
    assert lines[0].startswith("finished ")
    assert lines[0].endswith(f"default/{finished.path.name} validation accuracy {score:.4f}")
    assert lines[1].endswith(" peft.does=raise RuntimeError: out of luck")
    assert lines[2].endswith("run.log")
    assert "result.json is damaged" in lines[3]
    assert lines[6] == "1 finished, 1 failed, 1 damaged."
    assert "There is no run under" in command("status", tmp_path / "mine", status=2)


@pytest.fixture
def four_gpus(monkeypatch):
    fakes = {"is_available": lambda: True, "device_count": lambda: 4, "get_device_name": lambda _: "V100"}
    fakes |= {"get_device_capability": lambda _: (7, 0), "get_arch_list": lambda: ["sm_70"]}
    for name, fake in fakes.items():
        monkeypatch.setattr(torch.cuda, name, fake)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ("hardware=ddp hardware.processes=8", "4 are available (0: V100, 1: V100, 2: V100, 3: V100)"),
        ("hardware.devices=[1,4]", "names GPU 4, and 4 are available"),
        ("hardware.devices=2 hardware.processes=2", "1 is available (2: V100)"),
        ("hardware.precision=bf16", "can't train on V100. Use fp32 or fp16."),
        ("jobs=5", "Use jobs=4, or let jobs share them with jobs_per_gpu=2."),
        ("jobs=3 hardware.processes=2", "jobs=3 needs 6 GPUs"),
        ("hardware=cpu hardware.devices=0", "the job is for the CPU"),
    ],
)
def test_more_than_the_machine_has_is_refused_with_what_it_has(four_gpus, settings, expected):
    with pytest.raises(pet.UserError) as refused:
        choose_hardware(config_of(*settings.split()))
    assert expected in str(refused.value)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ("jobs=4", [[0], [1], [2], [3]]),
        ("jobs=2 hardware=ddp", [[0, 1], [2, 3]]),
        ("jobs=4 jobs_per_gpu=2 hardware.devices=[3,1]", [[3], [1], [3], [1]]),
    ],
)
def test_each_job_gets_the_gpus_that_are_free(four_gpus, settings, expected):
    config = config_of(*settings.split())
    job = SimpleNamespace(hardware=choose_hardware(config), request=SimpleNamespace(config=config))
    local, taken = Local(None, None, None, config.jobs), []
    for _ in expected:
        taken.append(local._free_slot(job, taken))
    assert [slot.gpus for slot in taken] == expected
    assert local._free_slot(job, [taken[0], *taken[2:]]) == Slot(1, expected[1])


def test_gpus_and_cores_are_counted_within_those_of_the_sweep(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "GPU-a, 5,7")
    assert visible_devices([2, 0, 1]) == "7,GPU-a,5"
    monkeypatch.setattr("pet.sweep.launcher.own_cores", lambda: [4, 5, 12, 13])
    monkeypatch.setattr("pet.sweep.launcher._first_sibling", lambda core: core % 8)
    assert [share_of_cores(number, 2) for number in range(2)] == [[4, 12], [5, 13]]
    assert [share_of_cores(number, 5) for number in range(5)] == [[4], [12], [5], [13], [4]]


@pytest.mark.gpu
@pytest.mark.thorough
def test_jobs_share_a_gpu_on_request(sweep, odd, study):
    settings = [*odd, "hardware=gpu", "hardware.devices=0", "peft=odd", "seed=0,1", "jobs=2"]
    assert "jobs_per_gpu=2" in sweep(*settings, status=2).err
    sweep(*settings, "jobs_per_gpu=2")
    assert {note["gpus"] for note in notes()} == {visible_devices([0])}
    assert [result["spec"]["precision"] for result in results(study)] != ["fp32"] * 2
