"""Activation checkpointing, and micro-batches that shrink when memory runs out."""

import json
import resource
import sys

import pytest
import torch

import pet
from pet.hardware import allocator
from pet.models.model import Model
from tests.samples import METHODS, losses, model_of, read_jsonl, weights

# Those that draw noise, hook into a block or stand in for its weights.
QUICK = "adapter diff_pruning mixout child_tuning_free p_tuning sam".split()
CHECKPOINTING, AUTO = "train.activation_checkpointing=true", "train.micro_batch_size=auto"


@pytest.mark.parametrize(
    "settings",
    [
        *(
            pytest.param([f"peft={method}"], marks=[] if method in QUICK else pytest.mark.thorough)
            for method in METHODS
            if method != "prefix"
        ),
        ["peft.dropout=0.2", "hardware.precision=bf16"],
        ["peft=sam", "hardware.packing=false"],
        ["peft=prompt", "hardware.packing=false"],
    ],
    ids=" ".join,
)
def test_checkpointing_gives_the_same_weights_under_dropout(run, settings):
    settings = [*settings, "train.max_steps=3", "data.max_train_rows=16", "train.micro_batch_size=7"]
    again, kept = run(*settings, CHECKPOINTING), run(*settings, "study=kept")
    assert losses(again) == losses(kept)
    torch.testing.assert_close(weights(again, "delta"), weights(kept, "delta"))


@pytest.mark.parametrize("packing", ["true", "false"])
def test_checkpointing_keeps_less(job, packing):
    def kept(*settings):
        prepared, model = model_of(*job, f"hardware.packing={packing}", *settings)
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(lambda t: sizes.append(t.numel()) or t, lambda t: t):
            model.train()(prepared.examples["train"].batch(range(40), torch.device("cpu")))
        return sum(sizes)

    assert kept(CHECKPOINTING) < kept() / 3


def test_a_prefix_refuses_checkpointing(refusal):
    assert "Use train.micro_batch_size" in refusal("peft=prefix", CHECKPOINTING)


@pytest.fixture
def scarce(monkeypatch):
    """From the third batch on, more than `most` rows fail in the backward pass, when some gradients exist."""

    def limit(most, error=None):
        forward, batches = Model.forward, []

        def fail(_):
            raise error or torch.OutOfMemoryError("CUDA out of memory.")

        def limited(model, batch):
            batches.extend([batch] * model.training)
            if len(batches) < 3 or len(batch.lengths) <= most or not model.training:
                return forward(model, batch)
            lowest = next(p for p in model.parameters() if p.requires_grad)
            hook = lowest.register_hook(lambda grad: hook.remove() or fail(grad))
            return forward(model, batch)

        monkeypatch.setattr(Model, "forward", limited)

    return limit


def test_a_batch_that_runs_out_of_memory_is_split_and_counted_once(run, scarce, data_folder):
    # SGD without clipping, because either Adam or clipping would hide a gradient that was added twice.
    settings = ["model.dropout=0", "optimizer=sgd", "optimizer.lr=0.05", "train.max_grad_norm=null"]
    whole = run(*settings, "study=whole")
    scarce(most=3)
    split = run(*settings, AUTO)
    assert losses(split) == pytest.approx(losses(whole), abs=1e-5)
    torch.testing.assert_close(weights(split, "head"), weights(whole, "head"))
    tokens = [
        r.result["cost"]["tokens_per_second"] * r.result["cost"]["train_seconds"] for r in (split, whole)
    ]
    assert tokens[0] == pytest.approx(tokens[1])
    lines = [line for line in (split.path / "run.log").read_text().splitlines() if "Out of memory" in line]
    assert [line.rpartition(" ")[2] for line in lines] == [f"train.micro_batch_size={n}." for n in (4, 2)]
    rows = read_jsonl(data_folder / "rte" / "test.jsonl")
    assert pet.load(split).predict(rows) == read_jsonl(split.path / "predictions" / "test.jsonl")


@pytest.mark.parametrize(
    ("settings", "hint"), [([], f"Try {AUTO}"), ([AUTO], f"single row. Try {CHECKPOINTING}")]
)
def test_when_no_split_is_left_the_run_fails_with_a_cure(command, job, scarce, tmp_path, settings, hint):
    scarce(most=0)
    assert hint in " ".join(command(*job, *settings, status=1).split())
    assert json.loads(next(tmp_path.rglob("result.json")).read_text())["status"] == "failed"


def test_other_errors_are_not_taken_for_lack_of_memory(run, scarce):
    scarce(most=3, error=RuntimeError("shapes differ"))
    with pytest.raises(RuntimeError, match="shapes differ"):
        run(AUTO)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has this limit")
def test_on_a_cpu_an_allocation_beyond_what_is_free_fails_and_is_split(run, monkeypatch):
    forward, before = Model.forward, resource.getrlimit(resource.RLIMIT_DATA)

    def hungry(model, batch):
        if model.training:
            torch.empty(len(batch.lengths) * 2**28)  # A gigabyte per row, never touched.
        return forward(model, batch)

    monkeypatch.setattr(Model, "forward", hungry)
    monkeypatch.setattr(allocator, "free_memory", lambda: int(2.5 * 2**30))
    assert "train.micro_batch_size=2." in (run(AUTO).path / "run.log").read_text()
    assert resource.getrlimit(resource.RLIMIT_DATA) == before


def test_the_metrics_are_loaded_before_the_steps_take_the_memory(run, monkeypatch):
    forward, loaded = Model.forward, []
    monkeypatch.delitem(sys.modules, "sklearn.metrics", raising=False)

    def watched(model, batch):
        loaded.extend(["sklearn.metrics" in sys.modules] * model.training)
        return forward(model, batch)

    monkeypatch.setattr(Model, "forward", watched)
    run(AUTO)
    assert loaded[0]


def test_a_wrong_size_is_told_about_auto(refusal):
    assert "it should be a valid integer, or 'auto'." in refusal("train.micro_batch_size=Auto")


def test_free_memory_heeds_the_tightest_cgroup(tmp_path):
    for group, limit in {"": "max", "job": "5000", "job/step": "9000"}.items():
        (tmp_path / group).mkdir(exist_ok=True)
        for name, text in {"max": limit, "current": "3000", "stat": "anon 2000\ninactive_file 700\n"}.items():
            (tmp_path / group / f"memory.{name}").write_text(text)
    (tmp_path / "own").write_text("1:cpu:/\n0::/job/step\n")
    assert allocator.free_memory(tmp_path, tmp_path / "own") == 2700


@pytest.mark.gpu
def test_on_a_gpu_a_real_lack_of_memory_is_split(run, monkeypatch):
    forward, whole = Model.forward, torch.cuda.mem_get_info()[1]

    def hungry(model, batch):
        if model.training and len(batch.lengths) > 2:
            torch.empty(whole + 1, dtype=torch.uint8, device="cuda")
        return forward(model, batch)

    monkeypatch.setattr(Model, "forward", hungry)
    assert "train.micro_batch_size=2." in (run(AUTO, "hardware=gpu").path / "run.log").read_text()
