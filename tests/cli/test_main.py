import json
import os
import pty
import subprocess
import sys

import pytest

from pet.cli.main import main
from tests.samples import METHODS

PET = [sys.executable, "-m", "pet"]
WITHOUT_TORCH = """
import sys
from pet.cli.main import main
statuses = []
for command in sys.argv[1:]:
    try:
        statuses.append(main(command.split()))
    except SystemExit as exit:
        statuses.append(exit.code)
print(statuses, "torch" in sys.modules)
"""


def test_help_and_mistakes_answer_without_torch(tmp_path):
    mistakes = [
        "task=nope",
        "train.epoch=1",
        "seed=x",
        "peft.r=0",
        "peft.r=x",
        "task=rte data.dir=none",
        "model=./no",
    ]
    mistakes += [f"peft={method} peft.default_lr=x" for method in METHODS]
    mistakes += [
        "budget=0.5",
        "budget=1% peft.r=4",
        "predict none",
        "evaluate none",
        "export none x",
        "exprt",
        "report none",
        "-m peft=head,bitfit peft.r=4",
    ]
    done = subprocess.run(
        [sys.executable, "-c", WITHOUT_TORCH, "--help", *mistakes],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.stdout.splitlines()[-1] == f"{[0] + [2] * len(mistakes)} False"
    assert f"peft_method: {', '.join(METHODS)}" in done.stdout
    assert "pet task=rte peft=lora peft.r=16" in done.stdout
    assert list(tmp_path.iterdir()) == []


@pytest.mark.thorough
def test_piped_output_is_plain_and_free_of_library_noise(job, tmp_path):
    done = subprocess.run(
        [*PET, *job, "wandb.mode=auto"], cwd=tmp_path, capture_output=True, stdin=subprocess.DEVNULL
    )
    assert done.returncode == 0, done.stderr
    assert not {0x1B, 0x0D} & set(done.stdout + done.stderr)
    [folder] = (tmp_path / "runs" / "default").iterdir()
    accuracy = json.loads((folder / "result.json").read_text())["metrics"]["test"]["accuracy"]
    assert f"test          {accuracy:.4f}" in done.stdout.decode()
    assert done.stdout.decode().endswith(f"Run folder: {folder}\n")
    ours = (
        "task data model method trainable optimizer length hardware split train validation test step training"
        " class entailment not_entailment"
    )
    assert {line.split()[0] for line in done.stderr.decode().splitlines() if line} <= set(ours.split())
    assert [path.name for path in tmp_path.iterdir()] == ["runs"]


@pytest.mark.thorough
def test_a_terminal_gets_a_bar_with_loss_speed_and_time_left(job, tmp_path):
    screen, terminal = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "100"}
    with subprocess.Popen(
        [*PET, *job], cwd=tmp_path, stdout=terminal, stderr=terminal, env=environment
    ) as process:
        os.close(terminal)
        shown = b""
        try:
            while chunk := os.read(screen, 4096):
                shown += chunk
        except OSError:  # Linux's way of saying that the other end has closed.
            pass
    os.close(screen)
    assert process.returncode == 0
    assert all(part in shown.decode() for part in ("━", "6/6  loss ", " tokens/s ", " left"))


def test_a_dry_run_shows_the_plan_and_reads_no_weights(job, tmp_path, capsys, monkeypatch):
    monkeypatch.delattr("pet.models.loading.ModelLoader.load")
    assert main([*job, "dry_run=true", "peft.r=4", "data.max_length=8", "data.max_eval_rows=5"]) == 0
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    # Each of two blocks has four layers of 32 by 32, and two of 32 by 48.
    assert any(line.startswith(f"trainable {4 * 2 * (4 * (32 + 32) + 2 * (32 + 48)):,} ") for line in lines)
    assert any(line.startswith("train 44 ") and line.split()[3] == "8" for line in lines)
    assert any(line.startswith("test 5 of 10 ") for line in lines)
    assert not (tmp_path / "runs").exists()


def test_hydras_flags_work(capsys):
    assert main(["--cfg", "job", "peft=bitfit", "--package", "peft"]) == 0
    assert "name: bitfit" in capsys.readouterr().out


def test_a_diverged_run_exits_with_1(job, capsys):
    assert main([*job, "task=stsb", "optimizer=sgd", "optimizer.lr=1e30"]) == 1
    assert "Error: The loss became NaN or infinite at step 2." in capsys.readouterr().err


def test_an_interrupt_leaves_the_run_unfinished(job, tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("pet.training.loop.Trainer._validate", interrupt)
    assert main(job) == 130
    [folder] = (tmp_path / "runs" / "default").iterdir()
    assert (folder / "history.jsonl").stat().st_size > 0
    assert not (folder / "result.json").exists()


@pytest.mark.parametrize("key", ["output_dir", "study"])
def test_a_folder_that_cannot_be_made_is_refused(refusal, tmp_path, key):
    (tmp_path / "file").touch()
    value = tmp_path / "file" if key == "output_dir" else "x" * 300
    assert "output_dir" in refusal(f"{key}={value}")
