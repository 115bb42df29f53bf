"""`pet partition`, and the profile behind it. No test rests on a time but on whether it is zero."""

import json
import re
import shlex

import pytest

from pet.pipeline.profiler import Profiler
from tests.samples import QUERY_AND_VALUE, model_of, results

# Every row is cut to 6 tokens, so a step has 48, of 32 values each.
EVEN = ["data.max_length=6", "data.max_train_rows=40"]
STATES = 48 * 32 * 4


@pytest.fixture
def planned(command, job, tmp_path):
    def record(*settings):
        printed = command("partition", *job, f"data.cache_dir={tmp_path / 'cache'}", *settings)
        return json.loads((tmp_path / "runs" / "partition.json").read_text()) | {"printed": printed}

    return record


def column(record, key):
    return [block[key] for block in record["blocks"]]


def test_it_prints_the_stages_and_a_command_that_trains_on_them(planned, command, study):
    record = planned("hardware.processes=3", "train.micro_batch_size=2")
    stages, printed = record["stages"], record["printed"]
    assert (record["format"], record["micro_batches"], len(stages)) == (2, 5, 3)
    assert [name for stage in stages for name in stage["blocks"]] == [
        "embeddings",
        "layer.0",
        "layer.1",
        "head",
    ]
    assert record["cuts"] == [stage["blocks"][0] for stage in stages[1:]]
    assert all(f"{stage['total_ms']:,.1f}" in printed for stage in stages)
    assert f"one device: {record['speedup']:.2f}" in printed
    assert not study.exists()
    command(*shlex.split(printed.splitlines()[-1])[1:])
    assert results(study)[0]["environment"]["cuts"] == record["cuts"]
    assert "planned for another" not in next(study.glob("*/run.log")).read_text()


@pytest.mark.parametrize(
    ("method", "goes_back"),
    [
        ("peft=head", [False, False, False, True]),
        ("peft=lora peft.targets=[1.output.dense]", [False, False, True, True]),
        ("peft=lora", [False, True, True, True]),
        ("peft=full", [True] * 4),
        ("peft=sam", [True] * 4),
    ],
)
def test_nothing_goes_back_through_the_blocks_before_the_first_that_trains(planned, job, method, goes_back):
    record = planned(*EVEN, *method.split())
    for key in ("backward_ms", "activation_bytes", "trained"):
        assert [value > 0 for value in column(record, key)] == goes_back
    # The last layer is computed at each row's first token alone.
    assert column(record, "sent_bytes") == [STATES, STATES, STATES // 6, 0]
    assert column(record, "returned_bytes") == [
        size if back else 0 for size, back in zip(column(record, "sent_bytes"), goes_back, strict=True)
    ]
    sizes = model_of(*job, *method.split())[0].planned.parameters
    assert sum(column(record, "trained")) == sizes["trainable"] + sizes["head"]


def test_a_frozen_layer_keeps_less_and_one_that_is_recomputed_only_its_input(planned):
    def kept(*settings):
        return column(planned(*EVEN, "train.micro_batch_size=8", *settings), "activation_bytes")[1]

    assert (
        STATES
        == kept("peft=full", "train.activation_checkpointing=true")
        < kept(QUERY_AND_VALUE)
        < kept("peft=full")
    )


def test_an_encoders_states_go_on_through_the_decoder_and_tied_weights_count_once(planned, writing):
    record = planned(*writing("t5"), "peft=full", "hardware.cuts=[decoder,decoder.1]")
    sent = dict(zip(column(record, "name"), column(record, "sent_bytes"), strict=True))
    targets = sent["decoder.1"]
    assert sent["decoder.0"] == pytest.approx(sent["encoder.1"] + targets, rel=0.05)
    own = dict(zip(column(record, "name"), column(record, "parameters"), strict=True))
    assert own["decoder.embeddings"] == own["encoder.embeddings"] == 49 * 32
    bias = 32 * 2
    assert record["stages"][0]["parameters"] == sum(n for name, n in own.items() if "encoder" in name) - bias


def test_a_profile_is_measured_once_for_what_it_depends_on(planned, monkeypatch, model_folder):
    measure, calls = Profiler.profile, []
    monkeypatch.setattr(Profiler, "profile", lambda *all: calls.append(1) or measure(*all))
    first = planned()
    for same in ("seed=1", "optimizer.lr=0.1", "train.epochs=5", "hardware.bandwidth=0.001"):
        assert planned(same)["blocks"] == first["blocks"]
    others = [f"model={model_folder('roberta')}", "peft.r=2", "task=stsb", "data.max_length=9"]
    others += ["train.batch_size=4", "hardware.precision=bf16", "force=true"]
    for number, other in enumerate(others, start=2):
        planned(other)
        assert len(calls) == number


def test_a_cap_that_no_cut_meets_names_one_that_would(planned, command, job):
    message = command("partition", *job, "hardware.max_memory_mb=0.01", status=2)
    [cap] = re.findall(r"max_memory_mb=(\d+) would fit", message)
    assert all(stage["memory_mb"] <= int(cap) for stage in planned(f"hardware.max_memory_mb={cap}")["stages"])
    by_hand = ["hardware.cuts=1", "hardware.max_memory_mb=0.01"]
    assert "Drop the cuts" in command("partition", *job, *by_hand, status=2)


@pytest.mark.thorough
def test_a_job_keeps_to_the_cap_too_and_warns_of_a_plan_for_another(planned, refusal, run, study, tmp_path):
    assert "would fit" in refusal("hardware=pipeline", "hardware.max_memory_mb=0.01")
    assert not results(study)
    planned()
    finished = run("hardware=pipeline", f"hardware.partition={tmp_path / 'runs'}", "peft=bitfit")
    assert "was planned for another method" in (finished.path / "run.log").read_text()


@pytest.mark.parametrize(
    ("setting", "hint"),
    [
        ("hardware.processes=9", "Use hardware.processes=4 or fewer"),
        ("peft=lora,sam", "Give each key one value"),
        ("hardware.bandwidth=0", "hardware.bandwidth=0"),
        ("dry_run=true", "Drop dry_run"),
        ("peft=mixout", "another method"),
    ],
)
def test_mistakes_are_explained(command, job, setting, hint):
    assert hint in command("partition", *job, setting, status=2)


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("{", "Can't read"),
        ("[]", "is no plan"),
        ('{"format": 3}', "from a newer pet"),
        ('{"format": 2, "cuts": [], "virtual_stages": 0}', "must be 1 or more"),
        ('{"format": 1, "cuts": 3}', "lacks its `cuts`"),
        ('{"format": 1, "cuts": ["layer.6"]}', "which this model lacks"),
    ],
)
def test_a_bad_plan_is_named(refusal, tmp_path, text, fault):
    (path := tmp_path / "plan.json").write_text(text)
    message = refusal("hardware=pipeline", f"hardware.partition={path}", "dry_run=true")
    assert (fault in message, str(path) in message) == (True, True)


@pytest.mark.gpu
@pytest.mark.real_gpu
def test_one_gpu_is_enough_to_plan(planned):
    record = planned("hardware=gpu", "hardware.processes=3", "peft=sam")
    assert all(column(record, "forward_ms") + column(record, "backward_ms"))
