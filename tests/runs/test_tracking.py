import json
import os
import signal
import subprocess
import sys

import pytest

import pet
from pet import Diverged
from tests.samples import losses, validations


@pytest.fixture(autouse=True)
def fresh_wandb():
    yield
    if "wandb" in sys.modules:
        sys.modules["wandb"].teardown()


def inspect(folder, *flags):
    [offline] = (folder / "wandb").glob("offline-run-*")
    command = [sys.executable, "-m", "wandb", "leet", "inspect", "--json", *flags, str(offline)]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def overview(folder):
    return json.loads(inspect(folder, "--summary"))


def test_without_a_login_wandb_gets_the_config_curves_and_final_metrics_offline(run, monkeypatch):
    # The first validation stays the best, so the final metrics are not simply the curve's last point.
    monkeypatch.setattr("pet.training.selection.merit", lambda *_: (0, 0))
    settings = ["wandb.mode=auto", "train.eval_every=1", "optimizer.head_lr=0.1"]
    finished = run(*settings, "peft.r=2")
    assert finished.result["best_step"] < finished.result["steps"]
    run(*settings, "seed=1")  # Must not run on into the first.

    logged = overview(finished.path)
    assert (logged["name"], logged["state"]) == (finished.path.name, "finished")
    assert (logged["config"]["peft"]["r"], logged["config"]["optimizer"]["head_lr"]) == (2, 0.1)
    for split, metrics in finished.result["metrics"].items():
        assert logged["summary"][f"{split}/loss"] == pytest.approx(metrics["loss"])
    records = map(json.loads, inspect(finished.path).splitlines())
    curve = [record["history"]["item"] for record in records if record["type"] == "history"]
    assert [point["loss"] for point in curve] == losses(finished)
    assert [point["validation/loss"] for point in curve] == [
        v["validation/loss"] for v in validations(finished)
    ]


def test_a_failed_run_shows_as_failed(run, tmp_path):
    with pytest.raises(Diverged):
        run("wandb.mode=offline", "task=stsb", "optimizer=sgd", "optimizer.lr=1e30")
    [folder] = (tmp_path / "runs" / "default").iterdir()
    assert overview(folder)["state"] == "failed"


def test_online_without_a_login_goes_offline_and_says_so(run, capsys):
    finished = run("wandb.mode=online")
    assert "wandb has no login, so it logs offline" in capsys.readouterr().err
    assert overview(finished.path)["state"] == "finished"


@pytest.mark.thorough
def test_an_unreachable_server_sends_the_run_offline(job, tmp_path):
    script = (
        "import sys, pet, pet.runs.tracking as t; t.CONNECT_SECONDS = 2.0; print(pet.run(*sys.argv[1:]).path)"
    )
    environment = os.environ | {"WANDB_API_KEY": "0" * 40}
    command = [sys.executable, "-c", script, *job, "wandb.mode=auto"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    assert "wandb can't go online" in done.stderr
    [folder] = (tmp_path / "runs" / "default").iterdir()
    assert overview(folder)["state"] == "finished"


@pytest.mark.parametrize("broken", ["wandb.init", "wandb.Run.log", "wandb.Run.finish"])
def test_a_fault_in_wandb_never_costs_the_run(run, monkeypatch, broken):
    monkeypatch.setattr(broken, lambda *_, **__: 1 / 0)
    finished = run("wandb.mode=offline")
    assert finished.result["status"] == "finished"
    assert (finished.path / "run.log").read_text().count("wandb failed") == 1


def test_wandbs_own_variable_is_obeyed(run, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "disabled")
    assert not (run("wandb.mode=auto").path / "wandb").exists()


def records(folder):
    return [json.loads(line) for line in inspect(folder).splitlines()]


@pytest.mark.thorough
def test_a_sweep_has_a_run_for_each_job_and_one_for_the_summary(command, job, tmp_path):
    settings = ["wandb.mode=offline", "wandb.artifacts=true", "study=mine", "budget=5%", "peft=lora,sam"]
    command("-m", *job, *settings)
    study = tmp_path / "runs" / "mine"
    for method in ("lora", "sam"):
        [folder] = study.glob(f"*-{method}-*")
        logged = overview(folder)
        fields = [logged["config"][key] for key in ("task", "method", "budget", "seed")]
        assert (fields, logged["state"]) == (["rte", method, "5%", 0], "finished")
        [run] = [record["run"] for record in records(folder) if record["type"] == "run"]
        assert run["run_group"] == "mine"
        [artifact] = [record for record in records(folder) if record["type"] == "artifact"]
        assert "delta.safetensors" in json.dumps(artifact)

    assert (overview(study)["name"], overview(study)["state"]) == ("mine-summary", "finished")
    [path] = study.glob("wandb/offline-run-*/files/media/table/study/comparison*")
    table = json.loads(path.read_text())
    rows = [dict(zip(table["columns"], row, strict=True)) for row in table["data"]]
    expected = {entry.label: entry.test.mean for entry in pet.compare(study).contests[0].entries}
    assert {row["method"]: row["test"] for row in rows} == expected
    images = study.glob("wandb/offline-run-*/files/media/images/**/*.png")
    drawn = sorted(path.name.split("_")[0] for path in images)
    assert drawn == ["calibration", "coverage", "curves", "differences", "seeds", "size", "time"]
    command("-m", *job, *settings)
    assert len(list(study.glob("wandb/offline-run-*"))) == 1, "nothing new has run"


def test_a_job_whose_process_dies_shows_as_failed(command, job, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    source = "import os\nfrom pet.methods.head import Head\nclass Dies(Head):\n"
    (tmp_path / "dies.py").write_text(source + "    def before_step(*_):\n        os._exit(3)\n")
    settings = ["--config-dir", tmp_path, "peft=head", "peft._target_=dies.Dies", "wandb.mode=offline"]
    assert "exited with status 3" in command("-m", *job, *settings, status=1)
    [folder] = (tmp_path / "runs" / "default").glob("rte-*")
    assert overview(folder)["state"] == "failed"


def test_a_fault_in_the_summary_run_costs_no_report(command, job, monkeypatch):
    monkeypatch.setattr("wandb.Table", lambda *_: 1 / 0)
    assert "Verdict" in command("-m", *job, "peft=head", "wandb.mode=offline")


def test_a_resumed_offline_run_is_one_run_with_the_whole_curve(run, monkeypatch, study):
    settings = ["wandb.mode=offline", "train.eval_every=4", "train.checkpoint_every=2"]
    with monkeypatch.context() as patch:
        patch.setattr("pet.training.loop.Trainer._validate", lambda *_: signal.default_int_handler(2, None))
        with pytest.raises(KeyboardInterrupt):
            run(*settings)
    [earlier] = study.glob("*/wandb/offline-run-*")
    finished = run(*settings)
    [later] = study.glob("*/wandb/offline-run-*")
    assert earlier.name.rpartition("-")[2] == later.name.rpartition("-")[2]
    records = map(json.loads, inspect(finished.path).splitlines())
    curve = [record["history"]["item"] for record in records if record["type"] == "history"]
    assert [point["loss"] for point in curve] == losses(finished)
    assert [point["_step"] for point in curve if "validation/loss" in point] == [4, 6]
