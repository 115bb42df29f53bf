"""One job in several real processes, over gloo."""

import json
import os
import signal
import socket
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import pet
from pet.runs.checkpoints import checkpoints_of
from pet.training.batching import balance
from tests.processes import are_gone, let_go, notes, started, waiting
from tests.samples import (
    METHODS,
    QUERY_AND_VALUE,
    assert_alike,
    losses,
    outputs,
    quickly,
    read_jsonl,
    results,
    saved_scores,
    scores,
    weights,
)
from tests.tables import of_kind

# 16 rows make two batches of 7 and one of 2.
SMALL = ["model.dropout=0", "train.batch_size=7", "data.max_train_rows=16", "train.max_steps=4"]
DDP, FSDP = (["hardware.device=cpu", f"hardware={kind}"] for kind in ("ddp", "fsdp"))
UNSHARDABLE = (
    "child_tuning child_tuning_free diff_pruning eva l2sp lora_ga magnitude mixout random sam".split()
)


@given(st.lists(st.integers(1, 200), min_size=1, max_size=40), st.integers(2, 9))
def test_each_row_is_dealt_once_and_the_tokens_balance_to_within_a_row(lengths, processes):
    shards = balance(range(len(lengths)), np.array(lengths), processes)
    assert sorted(row for shard in shards for row in shard) == list(range(len(lengths)))
    tokens = [sum(lengths[row] for row in shard) for shard in shards]
    assert max(tokens) - min(tokens) <= min(lengths[row] for row in shards[np.argmax(tokens)])


@pytest.mark.parametrize("method", quickly(METHODS, quick=["adalora", "sam", "child_tuning_free"]))
def test_three_processes_train_as_one_does(run, method):
    # The last block's other layers see one token of each row, which are too few to settle EVA's directions.
    keys = [*SMALL, f"peft={method}", *([QUERY_AND_VALUE] if method == "eva" else [])]
    many = run(*DDP, "hardware.processes=3", *keys)
    assert many.result["environment"]["processes"] == 3
    assert_alike(many, run(*keys, "study=one"))


@pytest.mark.thorough
@pytest.mark.parametrize("layout", [DDP, FSDP], ids=["ddp", "fsdp"])
def test_a_fold_of_several_kinds_of_task_with_balanced_rows_trains_as_in_one_process(run, tmp_path, layout):
    settings = [*of_kind("multi", tmp_path), *SMALL, "train.max_steps=15", "train.sampler=balanced"]
    settings += ["data.folds=3", "data.fold=1", "train.micro_batch_size=3"]
    many, one = run(*layout, *settings), run(*settings, "study=one")
    assert losses(many) == pytest.approx(losses(one), abs=1e-4)
    assert many.result["metrics"]["test"] == pytest.approx(one.result["metrics"]["test"], abs=1e-4)


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("layout", "architecture", "settings"),
    [
        (DDP, "t5", ["train.max_tokens=24", "task.beams=2"]),
        (FSDP, "llama", ["peft=full", "model.added_tokens=[w3,<a>]", "train.max_grad_norms.decoder=0.1"]),
        *(
            pytest.param(layout, architecture, settings.split(), marks=pytest.mark.thorough)
            for layout, architecture, settings in [
                (DDP, "llama", "model.quantize=4bit"),
                (FSDP, "bart", "peft=full task.beams=2"),
                (FSDP, "t5", "peft=prefix train.max_tokens=24"),
                (FSDP, "gpt2", "peft=prompt model.dtype=bf16"),
                (FSDP, "gpt2", "task.max_new_tokens=500"),
                (FSDP, "llama", "model.dtype=bf16 train.activation_checkpointing=true"),
            ]
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else value[-1],
)
def test_a_model_that_writes_counts_tokens_over_all_processes(run, writing, layout, architecture, settings):
    settings = [*writing(architecture), *SMALL, *settings, "optimizer=sgd", "optimizer.lr=0.05"]
    many, one = run(*layout, *settings), run(*settings, "study=one")
    assert losses(many) == pytest.approx(losses(one), abs=1e-4)
    ours, alone = (read_jsonl(each.path / "predictions" / "test.jsonl") for each in (many, one))
    assert ours == [row | {"loss": pytest.approx(row["loss"], rel=1e-4)} for row in alone]


@pytest.mark.thorough
@pytest.mark.parametrize("layout", [DDP, FSDP], ids=["ddp", "fsdp"])
def test_the_gradient_has_its_size_under_micro_batches_and_clipping(run, layout):
    # Adam would hide a gradient that was averaged where it should be added up.
    for norm in ("null", 0.5):
        settings = [*SMALL, "peft=full", "optimizer=sgd", "optimizer.lr=0.05", f"train.max_grad_norm={norm}"]
        many = run(*layout, "hardware.processes=3", "train.micro_batch_size=2", *settings)
        one = run(*settings, "study=one")
        assert_alike(many, one)
        torch.testing.assert_close(weights(many, "delta"), weights(one, "delta"))


@pytest.mark.parametrize("method", quickly(sorted({*METHODS} - {*UNSHARDABLE}), quick=["lora", "prefix"]))
def test_a_sharded_model_trains_as_a_whole_one(run, method):
    settings = [*SMALL, f"peft={method}"]
    assert_alike(run(*FSDP, *settings), run(*settings, "study=one"))


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("architecture", "settings"),
    [
        ("roberta", ["peft=full", "train.activation_checkpointing=true"]),
        ("distilbert", ["peft=lora", "train.activation_checkpointing=true", "hardware.packing=false"]),
        pytest.param("modernbert", ["peft=full"], marks=pytest.mark.thorough),
        pytest.param("albert", ["peft=full"], marks=pytest.mark.thorough),
    ],
    ids=lambda value: value if isinstance(value, str) else " ".join(value),
)
def test_any_architecture_can_be_sharded_and_ships_an_ordinary_artifact(
    run, model_folder, data_folder, architecture, settings
):
    settings = [*SMALL, f"model={model_folder(architecture)}", *settings]
    many, one = run(*FSDP, *settings), run(*settings, "study=one")
    assert_alike(many, one)
    assert (many.result["packed"], many.result["parameters"]) == (
        one.result["packed"],
        one.result["parameters"],
    )
    predictions = pet.load(many, device="cpu").predict(read_jsonl(data_folder / "rte" / "test.jsonl"))
    torch.testing.assert_close(scores(predictions), saved_scores(many))


@pytest.mark.parametrize(
    "settings",
    [
        *([f"peft={method}"] for method in UNSHARDABLE),
        ["train.micro_batch_size=auto"],
        ["peft=full", "optimizer=adafactor"],
    ],
    ids=" ".join,
)
def test_what_cannot_be_sharded_is_refused_before_it_starts(refusal, study, settings):
    message = refusal(*FSDP, *settings, "dry_run=true")
    assert "hardware=fsdp" in message or "sharded" in message
    assert not study.exists()


def test_evaluation_sees_every_row_once_and_new_outputs_come_from_the_team(run, refusal):
    assert "peft=sam works on whole" in refusal(*FSDP, "peft=sam")
    settings = ["train.epochs=0", "train.micro_batch_size=1"]
    run(*FSDP, *settings)
    many = run(*FSDP, "hardware.processes=3", *settings, "train.eval_train=true")
    one = run(*settings, "train.eval_train=true", "study=one")
    rows, expected = (read_jsonl(r.path / "predictions" / "train.jsonl") for r in (many, one))
    assert [row["index"] for row in rows] == list(range(44))
    torch.testing.assert_close(scores(rows), scores(expected))
    assert many.result["metrics"]["train"] == pytest.approx(one.result["metrics"]["train"])


def test_a_sharded_model_starts_from_earlier_weights_in_mixed_precision(run):
    settings = [*SMALL, f"init_from={run('peft=sam').path}", "hardware.precision=bf16"]
    assert losses(run(*FSDP, *settings)) == pytest.approx(losses(run(*settings, "study=one")), abs=0.05)


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("first", "second"), [(DDP, []), (FSDP, []), pytest.param([], FSDP, marks=pytest.mark.thorough)], ids=str
)
def test_a_checkpoint_resumes_under_another_layout(run, first, second):
    settings = [*SMALL, "peft=full", "train.eval_every=1", "train.checkpoint_every=3"]
    earlier = run(*settings, *first, "train.keep_checkpoints=true")
    (earlier.path / "result.json").unlink()
    resumed = run(*settings, *second)
    assert "Resuming after step 3" in (resumed.path / "run.log").read_text()
    assert_alike(resumed, run(*settings, "study=one"))


def test_one_process_that_lacks_memory_has_all_split_their_rows(run, odd):
    settings = [*odd, *SMALL, "peft=odd", "train.micro_batch_size=auto"]
    many = run(*DDP, *settings, "peft.does=hunger_in_rank_1")
    assert "train.micro_batch_size=4" in (many.path / "run.log").read_text()
    assert losses(many) == pytest.approx(losses(run(*settings)), abs=1e-4)


@pytest.mark.parametrize(
    ("does", "cause"),
    [
        ("die_in_rank_0", "Rank 0 of 2 died"),
        ("die_in_rank_1", "Rank 1 of 2 died"),
        ("raise_in_rank_1", "RuntimeError: out of luck"),
    ],
)
def test_when_a_rank_fails_the_job_does_and_no_process_is_left(command, job, odd, study, does, cause):
    assert cause in command(*job, *odd, *DDP, "peft=odd", f"peft.does={does}", status=1)
    assert are_gone(note["pid"] for note in notes())
    [result] = results(study)
    assert (result["status"], cause in result["error"]) == ("failed", True)


@pytest.mark.thorough
def test_ctrl_c_saves_the_team_and_one_of_them_speaks(run, job, odd, study):
    settings = [*odd, *DDP, "peft=odd", "peft.does=wait"]
    with started(*job, *settings, "wandb.mode=offline") as process:
        ranks = waiting(2)
        os.killpg(process.pid, signal.SIGINT)
        errors = process.communicate(timeout=60)[1]
    [folder] = study.iterdir()
    assert (process.returncode, are_gone(ranks)) == (130, True)
    assert (errors.count("2 processes (ddp)"), errors.count("Saved after step 3")) == (1, 1)
    assert errors.endswith(f"pet resume {folder} {' '.join(odd)}\n")
    assert ([path.name for path in checkpoints_of(folder)], len([*folder.glob("wandb/offline-*")])) == (
        ["phase1-step3"],
        1,
    )
    let_go()
    assert outputs(run(*settings).path) == outputs(run(*settings, "study=alone").path)


@pytest.mark.thorough
def test_a_script_without_a_main_guard_is_not_run_again_by_the_workers(job, tmp_path):
    (script := tmp_path / "script.py").write_text(f"import pet\nprint('once')\npet.run(*{[*job, *DDP]!r})\n")
    assert subprocess.check_output([sys.executable, script], text=True) == "once\n"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture
def loopback(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")


@pytest.fixture
def node(job, loopback):
    """Starts one of two torchrun nodes."""
    flags = ["--nnodes=2", "--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    return lambda rank, *settings: started(
        *job, *settings, module=["torch.distributed.run", *flags, f"--node-rank={rank}", "-m", "pet"]
    )


@pytest.mark.thorough
def test_two_torchrun_nodes_need_not_share_a_disk(run, node, tmp_path):
    settings = [*SMALL, "peft=sam", "train.checkpoint_every=3"]
    earlier = run(*settings, "train.keep_checkpoints=true")
    (earlier.path / "result.json").unlink()
    with node(0, *settings) as first, node(1, *settings, f"output_dir={tmp_path / 'elsewhere'}") as second:
        printed = [process.communicate(timeout=200) for process in (first, second)]
    assert (first.returncode, second.returncode) == (0, 0), printed
    assert ("Run folder" in printed[0][0], printed[1][0], "trainable" in printed[1][1]) == (True, "", False)
    assert not (tmp_path / "elsewhere").exists()
    result = json.loads((earlier.path / "result.json").read_text())
    assert (result["environment"]["processes"], result["resumes"]) == (2, 1)
    assert_alike(pet.Run(result, earlier.path), run(*settings, "study=one"))


@pytest.mark.thorough
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_node_that_dies_fails_the_other_and_one_that_is_stopped_has_it_save(node, odd, study, number):
    settings = [*odd, "peft=odd", "peft.does=wait"]
    with node(0, *settings) as first, node(1, *settings) as second:
        ranks = waiting(2)
        os.kill(notes(rank=1)[0]["pid"], number)
        let_go()
        errors = [process.communicate(timeout=60)[1] for process in (first, second)]
    assert (bool(first.returncode), bool(second.returncode), are_gone(ranks)) == (True, True, True)
    died = number == signal.SIGKILL
    assert ("Another process of this job has died" if died else "Saved after step 3") in errors[0]
    assert [result["status"] for result in results(study)] == ["failed"] * died


@pytest.mark.thorough
def test_accelerate_launch_starts_the_processes_and_pets_keys_decide_the_rest(run, job, study, loopback):
    flags = [
        "--multi_gpu",
        "--num_processes=2",
        "--mixed_precision=bf16",
        f"--main_process_port={free_port()}",
    ]
    with started(*job, *SMALL, module=["accelerate.commands.launch", *flags, "-m", "pet"]) as process:
        errors = process.communicate(timeout=200)[1]
    assert process.returncode == 0, errors
    [result] = results(study)
    assert result["environment"]["processes"] == 2
    assert_alike(pet.Run(result, next(study.iterdir())), run(*SMALL, "study=one"))


@pytest.mark.thorough
def test_a_sweep_starts_each_jobs_workers(sweep, study):
    assert "Verdict" in sweep(*DDP, "peft=lora").out
    assert [result["environment"]["processes"] for result in results(study)] == [2]


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("layout", "method"),
    [
        *(pytest.param("ddp", method, marks=pytest.mark.thorough) for method in ("sam", "full")),
        *(pytest.param("fsdp", method, marks=pytest.mark.real_gpu) for method in ("lora", "full")),
    ],
)
def test_on_gpus(run, layout, method):
    """Over NCCL where there are two. Two processes on one GPU use gloo."""
    devices = "[0,1]" if torch.cuda.device_count() > 1 else "[0,0]"
    settings = [*SMALL, f"peft={method}", "hardware.precision=fp32", "train.checkpoint_every=2"]
    many = run(*settings, f"hardware={layout}", f"hardware.devices={devices}")
    assert many.result["environment"]["processes"] == 2
    assert_alike(many, run(*settings, "hardware=gpu", "study=one"))
