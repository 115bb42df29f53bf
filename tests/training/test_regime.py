"""train.regime, and clipping by part."""

import pytest
import torch

from pet.hardware.sharding import total_norm
from pet.training import gradients, loop
from tests.samples import losses, model_of, outputs, plan_of, quickly, read_jsonl, weights

ADAM_THEN_SGD = (
    "train.regime=[{step:0,lr:0.01,schedule:constant,warmup:2},"
    "{epoch:1,optimizer:sgd,lr:0.1,momentum:0.5},{step:5,momentum:0.9,schedule:linear}]"
)
THREE_STEPS = ["data.max_train_rows=20", "train.epochs=3"]


def test_each_entry_holds_after_its_step_and_leaves_the_rest_as_it_was(run, monkeypatch):
    seen, update = [], loop.Trainer._update

    def watched(trainer, stage, step):
        optimizer = stage.optimizer.optimizer
        seen.append(
            (type(optimizer).__name__, optimizer.param_groups[0].get("momentum"), bool(optimizer.state))
        )
        update(trainer, stage, step)

    monkeypatch.setattr(loop.Trainer, "_update", watched)
    history = read_jsonl(run(*THREE_STEPS, ADAM_THEN_SGD).path / "history.jsonl")
    rates = [0.005, 0.01, 0.01, 0.1, 0.1, 0.1, 0.075, 0.05, 0.025]
    assert [line["lr"] for line in history if "lr" in line] == pytest.approx(rates)
    assert [each[:2] for each in seen] == [("AdamW", None)] * 3 + [("SGD", 0.5)] * 2 + [("SGD", 0.9)] * 4
    assert [step for step, (*_, has_state) in enumerate(seen, start=1) if not has_state] == [1, 4]


def test_an_entry_that_changes_nothing_changes_no_bit(run):
    plain, other = run(*THREE_STEPS), run(*THREE_STEPS, "train.regime=[{step:4,optimizer:adamw}]")
    assert plain.path != other.path
    assert outputs(plain.path) == outputs(other.path)


def test_an_entry_for_the_start_is_the_same_run_as_the_keys(job):
    regime = plan_of(*job, "train.regime=[{epoch:0,optimizer:sgd,lr:0.1}]")
    assert regime.identity == plan_of(*job, "optimizer=sgd", "optimizer.lr=0.1").identity


@pytest.mark.parametrize("architecture", quickly(["bert", "t5"], quick=["bert"]))
def test_it_resumes_on_either_side_of_a_switch(run, cut_off, writing, architecture):
    task = [*writing("t5"), "train.select=loss", "train.duplicates=2"] if architecture == "t5" else []
    settings = [*task, *THREE_STEPS, ADAM_THEN_SGD]
    resumed = next(filter(None, (cut_off(2, *settings, "train.checkpoint_every=1") for _ in range(12))))
    assert resumed.result["resumes"] == 8
    assert outputs(resumed.path) == outputs(run(*settings, "study=alone").path)


def test_it_resumes_from_its_folder(run, cut_off, command, writing, study):
    settings = [*writing("bart"), "model.pretrained=false", "model.bpe=300", "peft=full", *THREE_STEPS]
    settings += ["model.added_tokens=[w3]", "model.config.d_model=16", "train.select=loss", ADAM_THEN_SGD]
    assert cut_off(5, *settings, "train.checkpoint_every=2") is None
    command("resume", folder := next(study.iterdir()))
    assert outputs(folder) == outputs(run(*settings, "study=alone").path)


@pytest.mark.parametrize(
    ("regime", "message"),
    [
        ("[{lr:0.1}]", "either an epoch or a step"),
        ("[{step:4,lr:0.1},{step:2,lr:0.2}]", "List them in order"),
        ("[{step:2,optimizer:sgd}]", "Give it an lr"),
        ("[{step:2,momentum:0.9}]", "which adamw does not have"),
        ("[{step:2,rate:0.1}]", "train.regime.0.rate"),
        ("[{step:2,optimizer:'__import__(1)'}]", "train.regime.0.optimizer"),
    ],
)
def test_mistakes_name_their_entry(refusal, regime, message):
    assert message in refusal(f"train.regime={regime}")


def test_a_change_that_never_comes_is_warned_of(run):
    [warning] = run("train.regime=[{epoch:9,lr:0.1}]", "dry_run=true").result["warnings"]
    assert "after step 54, and the run ends at 6" in warning


@pytest.mark.parametrize("method", ["full", "lora", "adapter"])
def test_each_part_is_clipped_to_its_own_norm(job, writing, method):
    prepared, model = model_of(*job, *writing("bart"), f"peft={method}", "model.added_tokens=[<a>]")
    trained = {**prepared.plan.method.parameters(model), **model.always_trained()}
    for parameter in trained.values():
        parameter.grad = torch.ones_like(parameter)
    for some, max_norm in gradients.clipping_groups(trained, model, 3.0, {"encoder": 1.0, "embeddings": 2.0}):
        gradients.clip(some, max_norm, total_norm(gradients.of(some)))
    squares = dict.fromkeys(["encoder", "embeddings", "decoder"], 0.0)
    for name, parameter in trained.items():
        is_table = any(word in name for word in ("shared", "embed_", "added_rows"))
        squares["embeddings" if is_table else name.split(".")[1]] += parameter.grad.square().sum().item()
    assert [*squares.values()] == pytest.approx([1, 4, 9], rel=1e-3)


@pytest.mark.parametrize("method", ["lora", "sam"])
def test_a_parts_norm_bounds_its_step(run, writing, method):
    settings = [*writing("t5"), f"peft={method}", "optimizer=sgd", "optimizer.lr=1", "train.max_steps=1"]
    finished = run(*settings, "optimizer.weight_decay=0", "train.max_grad_norms={encoder:1e-3,decoder:2e-3}")
    moved = {
        n: t for n, t in weights(finished, "delta").items() if t.is_floating_point() and "lora_A" not in n
    }
    norms = [
        torch.cat([t.flatten() for name, t in moved.items() if name.startswith(part)]).norm().item()
        for part in ("encoder", "decoder")
    ]
    assert (len(losses(finished)), norms) == (1, pytest.approx([1e-3, 2e-3], rel=1e-2))


def test_a_part_that_the_model_lacks_is_refused(refusal):
    assert "has no decoder" in refusal("train.max_grad_norms.decoder=1")
