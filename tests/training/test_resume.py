"""Runs that are cut off, in this process. Real kills are in tests/soak.py."""

import json
import resource
import shutil
import signal
import time
from itertools import count
from pathlib import Path

import pytest

import pet
from pet.runs import attempts
from pet.runs.checkpoints import checkpoints_of
from pet.terminal.progress import TrainingProgress
from pet.training import evaluation
from pet.training.loop import Trainer
from pet.training.strategies import Strategy
from tests.samples import METHODS, Killed, losses, outputs, quickly, read_jsonl
from tests.soak import soak
from tests.tables import of_kind

EVERY_2 = "train.checkpoint_every=2"
# One of each family, and those with a state of their own that no other case has.
QUICK = "lora full mixout sam diff_pruning".split()


@pytest.fixture
def folder(study):
    return lambda: next(study.iterdir())


@pytest.mark.parametrize(
    "device", ["cpu", pytest.param("gpu", marks=[pytest.mark.gpu, pytest.mark.thorough])]
)
@pytest.mark.parametrize(
    "settings",
    [
        *(
            pytest.param([f"peft={method}"], marks=[] if method in QUICK else pytest.mark.thorough)
            for method in METHODS
            if method != "eva"
        ),
        pytest.param(["peft=eva", "peft.burn_in=5"], marks=pytest.mark.thorough),
        ["peft=adalora", "peft.prune_every=1", "peft.prune_until=0.6"],
        ["peft=sam", "peft.quota=global", "train.micro_batch_size=3", "hardware.precision=bf16"],
        ["optimizer=adafactor"],
        ["model.head_init=probe", "optimizer.lr=0.3"],
        *(
            pytest.param([f"optimizer={name}"], marks=pytest.mark.thorough)
            for name in ("adam", "radam", "muon")
        ),
        ["optimizer=sgd", "optimizer.lr=0.1", "optimizer.momentum=0.9", "train.select=last"],
    ],
    ids=" ".join,
)
def test_a_run_that_keeps_losing_its_last_step_ends_bit_for_bit_the_same(run, cut_off, settings, device):
    # Three steps to an epoch, so that checkpoints fall in the middle of a burn-in, and of an epoch.
    settings = [f"hardware={device}", "data.max_train_rows=20", "train.epochs=2", *settings]
    alone = run(*settings, "study=alone")
    attempts = (cut_off(4, *settings, EVERY_2) for _ in range(9))
    resumed = next(filter(None, attempts))
    assert resumed.result["resumes"] >= 2
    assert outputs(resumed.path) == outputs(alone.path)
    assert not (resumed.path / "checkpoints").exists()


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["auto", "fp16"])
@pytest.mark.parametrize("method", ["lora", "sam"])
def test_on_a_gpu_it_goes_on_from_its_checkpoint(run, cut_off, method, precision):
    settings = ["hardware=gpu", f"hardware.precision={precision}", f"peft={method}", "data.max_train_rows=16"]
    settings += ["train.epochs=2", "data.max_eval_rows=2"]
    resumed = next(filter(None, (cut_off(3, *settings, EVERY_2) for _ in range(9))))
    assert resumed.result["resumes"] >= 1
    # A card's kernels may add up in another order each time.
    assert losses(resumed) == pytest.approx(losses(run(*settings, "study=alone")), abs=5e-3)


def test_a_fold_of_a_multi_task_run_with_balanced_rows_resumes_from_its_folder(
    run, cut_off, command, folder, tmp_path
):
    settings = [*of_kind("multi", tmp_path, 40), "train.sampler=balanced", "data.folds=3", "data.fold=1"]
    assert cut_off(5, *settings, EVERY_2) is None
    command("resume", folder())
    assert outputs(folder()) == outputs(run(*settings, "study=alone").path)


@pytest.mark.gpu
def test_the_loss_scale_is_resumed(run, cut_off, folder):
    settings = ["hardware=gpu", "hardware.precision=fp16", "task=stsb"]
    cut_off(3, *settings, EVERY_2)
    state = json.loads((checkpoints_of(folder())[-1] / "checkpoint.json").read_text())["state"]
    assert state["scaler"]["scale"] < 2**16
    assert outputs(run(*settings).path) == outputs(run(*settings, "study=alone").path)


@pytest.mark.parametrize("method", quickly(["lora", "sam", "diff_pruning"], ["sam"]))
def test_a_signal_saves_at_any_step_so_that_none_is_taken_twice(run, cut_off, method):
    settings = [f"peft={method}", "data.max_train_rows=16", "train.epochs=2"]
    alone = run(*settings, "study=alone")
    resumed = next(filter(None, (cut_off(1, *settings, by=signal.SIGTERM) for _ in range(9))))
    assert resumed.result["resumes"] == (4 if method == "lora" else 6)
    assert outputs(resumed.path) == outputs(alone.path)


@pytest.mark.parametrize("call", [1, 3], ids=["validation", "test"])
def test_a_signal_need_not_wait_for_the_end_of_an_evaluation(run, monkeypatch, folder, call):
    monkeypatch.setattr(evaluation, "WINDOW", 4)
    settings = ["peft=mixout", "train.eval_every=3"]
    alone, own_parts, calls = run(*settings, "study=alone"), Strategy.predict, []

    def signalled(strategy, infer, examples, rows):
        calls.append(rows[0])
        if rows[0] == 0 and calls.count(0) == call:
            signal.raise_signal(signal.SIGINT)
        return own_parts(strategy, infer, examples, rows)

    monkeypatch.setattr(Strategy, "predict", signalled)
    with pytest.raises(KeyboardInterrupt):
        run(*settings)
    assert (calls[-1], len(checkpoints_of(folder()))) == (0, 1)
    assert outputs(run(*settings).path) == outputs(alone.path)


def test_the_best_weights_and_the_patience_are_remembered(run, cut_off, monkeypatch):
    monkeypatch.setattr("pet.training.selection.merit", lambda *_: (0, 0))
    settings = ["train.eval_every=1", "train.patience=4", "train.checkpoint_every=1"]
    cut_off(4, *settings)
    resumed = run(*settings)
    assert (resumed.result["best_step"], resumed.result["steps"], resumed.result["resumes"]) == (1, 5, 1)
    assert outputs(resumed.path) == outputs(run(*settings, "study=alone").path)


def test_time_tokens_and_memory_add_up(run, cut_off, monkeypatch):
    def lap(trainer):
        trainer.outcome.seconds += 1

    monkeypatch.setattr(Trainer, "_lap", lap)
    with monkeypatch.context() as patch:
        patch.setattr("pet.training.checkpoints.peak_memory_mb", lambda _: 10**6)
        cut_off(5, EVERY_2)
    resumed, alone = run().result["cost"], run("study=alone").result["cost"]
    assert resumed == alone | {"train_seconds": 6, "peak_memory_mb": 10**6}


def test_checkpoints_come_by_the_clock_and_the_last_few_stay_on_request(run):
    finished = run("train.checkpoint_seconds=1e-9", "train.checkpoint_count=3", "train.keep_checkpoints=true")
    assert [path.name for path in checkpoints_of(finished.path)] == [f"phase1-step{n}" for n in (4, 5, 6)]
    assert run("dry_run=true").path == finished.path
    assert run("force=true").result["resumes"] == 0


@pytest.mark.parametrize(("method", "steps"), [("lora", 3), ("sam", 9)])
def test_a_checkpoint_holds_only_what_can_change(cut_off, folder, method, steps):
    from safetensors.torch import load_file

    cut_off(steps, f"peft={method}", EVERY_2, "train.eval_every=1")
    sizes = json.loads((folder() / "attempt.json").read_text())["parameters"]
    tensors = load_file(checkpoints_of(folder())[-1] / "tensors.safetensors")
    values = sum(tensor.numel() for name, tensor in tensors.items() if not name.endswith("/step"))
    # The values, the best ones and Adam's two averages; for sam, the indices too.
    assert values == 4 * (sizes["trainable"] + sizes["head"]) + sizes["trainable"] * (method == "sam")


@pytest.mark.parametrize(
    ("file", "damage"),
    [
        ("tensors.safetensors", lambda old: old[:-1] + bytes([old[-1] ^ 1])),
        ("tensors.safetensors", None),
        ("history.jsonl", lambda old: old[:-5]),
        ("checkpoint.json", lambda old: b""),
        ("checkpoint.json", lambda old: b"[]"),
        ("checkpoint.json", lambda old: old.replace(b'"step": 4', b'"step": 5')),
    ],
)
def test_a_damaged_checkpoint_falls_back_to_the_one_before(run, cut_off, folder, capsys, file, damage):
    cut_off(5, EVERY_2)
    path = checkpoints_of(folder())[-1] / file
    path.write_bytes(damage(path.read_bytes())) if damage else path.unlink()
    resumed = run(EVERY_2)
    assert "phase1-step4 is damaged" in (printed := capsys.readouterr().err)
    assert "Falling back to phase1-step2.\nResuming after step 2" in printed
    assert outputs(resumed.path) == outputs(run("study=alone").path)


def test_with_no_whole_checkpoint_it_starts_again_and_a_later_format_is_left_alone(
    run, cut_off, folder, refusal
):
    cut_off(3, EVERY_2)
    path = checkpoints_of(folder())[-1] / "checkpoint.json"
    path.write_text('{"format": 2}')
    assert "from a later pet" in refusal()
    path.write_text(path.read_text()[1:])
    assert outputs(run().path) == outputs(run("study=alone").path)


def test_a_full_disk_is_named_and_costs_no_checkpoint(run, cut_off, folder, command, job, monkeypatch):
    cut_off(3, EVERY_2, "train.checkpoint_count=1")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (12_000, limits[1]))
    try:
        with pytest.raises(
            pet.PetError, match=r"the disk is full\. The last good one, phase1-step2, is kept"
        ):
            run(EVERY_2, "train.checkpoint_count=1")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [path.name for path in (folder() / "checkpoints").iterdir()] == ["phase1-step2"]
    with monkeypatch.context() as patch:
        patch.setattr("pet.runs.folder.write_predictions", lambda *_: Path("/dev/full").write_text("0"))
        assert "the disk is full. Its checkpoints are kept." in command(*job, status=1)
    assert outputs(run().path) == outputs(run("study=alone").path)


def test_a_diverged_run_keeps_no_checkpoint(run, folder):
    with pytest.raises(pet.Diverged):
        run("task=stsb", "optimizer=sgd", "optimizer.lr=1e30", "train.checkpoint_every=1")
    assert not checkpoints_of(folder())


def test_a_repeat_resumes_too_and_the_old_result_stands_meanwhile(run, cut_off, command):
    first = run()
    before = outputs(first.path)
    cut_off(3, EVERY_2, "force=true")
    assert run() == first
    assert "its repeat is unfinished" in command("status", first.path)
    command("resume", first.path)
    assert (run().result["resumes"], outputs(first.path)) == (1, before)


@pytest.mark.thorough
@pytest.mark.parametrize("force", ["false", pytest.param("true", marks=pytest.mark.thorough)])
def test_a_kill_at_any_point_of_clearing_up_loses_nothing(run, monkeypatch, force):
    first, tidy = run(), attempts.tidy
    expected = outputs(first.path), sorted(path.name for path in first.path.iterdir())
    for point in count(1):
        calls = count(1)

        def fragile(action, calls=calls, point=point):
            def act(*arguments, **options):
                if next(calls) == point:
                    raise Killed
                return action(*arguments, **options)

            return act

        def killed_tidy(folder, fragile=fragile):
            with monkeypatch.context() as patch:
                for owner, name in ((Path, "rename"), (Path, "unlink"), (Path, "rmdir"), (shutil, "rmtree")):
                    patch.setattr(owner, name, fragile(getattr(owner, name)))
                tidy(folder)

        if force == "false":
            shutil.rmtree(first.path)
        with monkeypatch.context() as patch:
            patch.setattr(attempts, "tidy", killed_tidy)
            try:
                run(f"force={force}", EVERY_2)
                break
            except Killed:
                patch.setattr(attempts, "tidy", tidy)
                patch.delattr(Trainer, "run")
                run()
        assert (outputs(first.path), sorted(path.name for path in first.path.iterdir())) == expected
    assert point > 2


def test_pet_resume_needs_only_the_folder_and_gives_the_same_result(run, cut_off, folder, command, tmp_path):
    settings = ["peft=full", r"task.about='costs \${oc.env:HOME}'"]
    alone = run(*settings, "study=alone")
    cut_off(3, *settings, EVERY_2)
    moved = folder().rename(tmp_path / "moved (1)")
    assert "differs in its seed" in command("resume", moved, "seed=1", status=2)
    assert "Unknown key train.epoch" in command("resume", moved, "train.epoch=1", status=2)
    assert f"Run folder: {moved}" in command("resume", moved, "hardware=cpu", "train.checkpoint_count=1")
    assert outputs(moved) == outputs(alone.path)
    result = json.loads((moved / "result.json").read_text())
    assert (result["head_follows_lr"], result["command"][-3:]) == (True, [*settings, EVERY_2])
    assert "Run folder" in command("resume", moved)
    assert "is no run that has begun" in command("resume", tmp_path, status=2)


def test_pet_resume_runs_nothing_that_the_folder_names(cut_off, folder, command, odd, monkeypatch):
    cut_off(3, *odd, "peft=odd", EVERY_2)
    assert "needs the class odd.Odd" in command("resume", folder(), status=2)
    config = folder() / "config.yaml"
    config.write_text(config.read_text().replace("project: pet", "project: ${oc.env:SECRET}"))
    monkeypatch.setenv("SECRET", "hush")
    command("resume", folder(), *odd)
    assert "hush" not in config.read_text()
    assert len(read_jsonl(folder() / "history.jsonl")) == 7


@pytest.mark.parametrize("is_echo", [False, True])
def test_a_second_ctrl_c_stops_at_once_unless_it_is_an_echo_of_the_first(run, folder, monkeypatch, is_echo):
    monkeypatch.setattr("pet.system.signals._SECONDS_TO_PRESS_AGAIN", 100 if is_echo else 0.01)

    def impatient(*_):
        signal.raise_signal(signal.SIGINT)
        time.sleep(0.02)
        signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(TrainingProgress, "notify", impatient)
    with pytest.raises(KeyboardInterrupt):
        run()
    assert len(checkpoints_of(folder())) == is_echo
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


@pytest.mark.thorough
def test_real_kills_at_random_moments(job, tmp_path):
    assert soak(job, tmp_path, [["peft=sam"], ["peft=adalora"]], seed=0).total() >= 3
