import json
from dataclasses import dataclass
from types import SimpleNamespace

import pytest
import torch

from pet import Diverged
from pet.data.samplers import shuffled_batches
from pet.methods import Method, Phase
from pet.tasks.classification import Classification
from pet.training import loop
from pet.training.evaluation import Evaluation
from tests.samples import logits_of, losses, model_of, read_jsonl, validations, weights

CPU = torch.device("cpu")


@pytest.mark.parametrize("task", ["rte", "stsb"])
def test_the_loop_matches_one_written_plainly(run, job, task):
    settings = [f"task={task}", "peft=full", "model.dropout=0", "train.epochs=2", "train.schedule=constant"]
    settings += [
        "train.warmup=0",
        "optimizer.lr=1e-3",
        "optimizer.head_lr=5e-3",
        "optimizer.weight_decay=0.5",
    ]
    settings += ["train.max_grad_norm=0.7"]
    prepared, model = model_of(*job, *settings)
    groups = [
        {
            "params": [parameter],
            "lr": 5e-3 if "pooler" in name or "classifier" in name else 1e-3,
            "weight_decay": 0.5 if parameter.dim() == 2 else 0.0,
        }
        for name, parameter in model.named_parameters()
    ]
    optimizer, batches, expected = torch.optim.AdamW(groups), shuffled_batches(44, 8, seed=0), []
    for _ in range(12):
        batch = prepared.examples["train"].batch(next(batches), CPU)
        logits = logits_of(model, batch)
        functional = torch.nn.functional
        loss = (
            functional.cross_entropy(logits, batch.per_row["labels"])
            if task == "rte"
            else functional.mse_loss(logits[:, 0], batch.per_row["labels"])
        )
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 0.7)
        optimizer.step()
        optimizer.zero_grad()
        expected.append(loss.item())
    assert losses(run(*settings)) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("size", [1, 3])
def test_micro_batches_of_unequal_size_add_up_exactly(run, size):
    # SGD without clipping, because either Adam or clipping would hide a gradient of the wrong scale.
    settings = [
        "model.dropout=0",
        "optimizer=sgd",
        "optimizer.lr=0.05",
        "train.max_grad_norm=null",
        "train.epochs=2",
    ]
    whole, split = run(*settings), run(*settings, f"train.micro_batch_size={size}", "study=split")
    assert losses(split) == pytest.approx(losses(whole), abs=1e-5)
    torch.testing.assert_close(weights(split, "delta"), weights(whole, "delta"))


def test_the_same_seed_gives_the_same_bytes_whatever_ran_between(run):
    first = run("train.epochs=2")
    run("hardware.precision=bf16", "peft=full", "seed=5")
    again = run("train.epochs=2", "study=again")
    for file in ("history.jsonl", "predictions/test.jsonl", "artifact/delta.safetensors"):
        assert (again.path / file).read_bytes() == (first.path / file).read_bytes()


def test_validating_more_often_does_not_disturb_training(run):
    assert losses(run("train.eval_every=1")) == losses(run())


def test_bf16_computes_in_bf16_and_keeps_weights_in_fp32(run):
    exact, mixed = (
        run("model.dropout=0", f"hardware.precision={precision}") for precision in ("fp32", "bf16")
    )
    assert mixed.result["packed"]
    assert losses(mixed) == pytest.approx(losses(exact), abs=0.05)
    assert losses(mixed) != pytest.approx(losses(exact), abs=1e-5)
    assert {tensor.dtype for part in ("delta", "head") for tensor in weights(mixed, part).values()} == {
        torch.float32
    }


@pytest.fixture
def scripted(monkeypatch):
    """Makes the validations during training report the given (accuracy, loss) pairs."""

    def script(*scores):
        remaining, rows = iter(scores), [{"prediction": "entailment", "label": "entailment"}]
        monkeypatch.setattr(
            loop,
            "evaluate",
            lambda *_, **__: Evaluation(rows, dict(zip(("accuracy", "loss"), next(remaining), strict=True))),
        )
        return [f"train.max_steps={len(scores)}", "train.eval_every=1"]

    return script


def test_the_best_checkpoint_is_by_the_main_metric_with_ties_to_the_lower_loss(run, scripted):
    scores = (0.5, 0.1), (0.7, 0.9), (0.7, 0.8), (0.7, 0.8), (0.6, 0.2)
    assert run(*scripted(*scores)).result["best_step"] == 3
    assert run(*scripted(*scores), "task.metric=loss").result["best_step"] == 1
    assert run(*scripted(*scores), "train.select=last").result["best_step"] == 5


@pytest.mark.parametrize(("min_steps", "steps", "best_step"), [(0, 5, 3), (6, 6, 3), (7, 9, 7)])
def test_early_stopping_waits_for_patience_and_the_minimum(run, scripted, min_steps, steps, best_step):
    scores = [(accuracy, 1.0) for accuracy in (0.5, 0.4, 0.6, 0.5, 0.5, 0.5, 0.9, 0.1, 0.1, 0.1)]
    result = run(*scripted(*scores), "train.patience=2", f"train.min_steps={min_steps}").result
    assert (result["steps"], result["best_step"]) == (steps, best_step)


def test_the_best_weights_are_the_ones_tested_and_saved(run, scripted):
    steady = ["train.schedule=constant", "train.warmup=0"]
    stopped_there = run(*steady, "train.max_steps=2")
    went_on = run(*steady, *scripted((0.1, 1.0), (0.9, 1.0), (0.1, 1.0), (0.1, 1.0)))
    assert went_on.result["metrics"] == stopped_there.result["metrics"]
    for part in ("delta", "head"):
        torch.testing.assert_close(weights(went_on, part), weights(stopped_there, part), rtol=0, atol=0)


def test_validation_and_history_follow_their_intervals_and_cover_the_last_step(run):
    finished = run("train.max_steps=11", "train.eval_every=4", "train.log_every=5")
    assert [line["step"] for line in validations(finished)] == [4, 8, 11]
    assert [line["step"] for line in read_jsonl(finished.path / "history.jsonl") if "lr" in line] == [
        5,
        10,
        11,
    ]


def test_no_epochs_evaluates_without_training(run):
    finished = run("train.epochs=0")
    assert (finished.result["steps"], finished.result["status"], losses(finished)) == (0, "finished", [])
    assert not any(tensor.any() for name, tensor in weights(finished, "delta").items() if "lora_B" in name)


def test_a_nan_loss_fails_the_run_at_its_step_and_the_same_command_retries(run, tmp_path, monkeypatch):
    loss, factors = Classification.loss, iter([1, 1, float("nan")])
    with monkeypatch.context() as patch:
        patch.setattr(Classification, "loss", lambda *arguments: loss(*arguments) * next(factors))
        with pytest.raises(Diverged, match="at step 3"):
            run("train.log_every=100")
    [path] = tmp_path.rglob("result.json")
    result = json.loads(path.read_text())
    assert result["status"] == "failed"
    assert "step 3" in result["error"]
    assert "Traceback" in (path.parent / "run.log").read_text()

    retried = run()
    assert (retried.path, retried.result["status"], len(losses(retried))) == (path.parent, "finished", 6)


def test_weights_that_blow_up_in_the_last_step_fail_the_run_too(run):
    with pytest.raises(Diverged, match="at step 1"):
        run("task=stsb", "optimizer=sgd", "optimizer.lr=1e30", "train.max_steps=1")


def test_losses_read_late_still_name_the_first_bad_step():
    unread = [*torch.tensor([0.5, float("inf"), float("nan"), 0.5])]
    with pytest.raises(Diverged, match="at step 18"):
        loop.Trainer._read_losses(SimpleNamespace(_unread=unread), step=20)


SEEN = []


@dataclass
class BurnIn(Method):
    """Watches one step's gradient, then trains a norm's bias under a penalty that drags it up."""

    def parameters(self, model):
        return {
            name: p for name, p in model.backbone_parameters().items() if "embeddings.LayerNorm.bias" in name
        }

    def phases(self, model, steps, steps_per_epoch):
        yield Phase("burn-in", self.parameters(model), 1, updates=False, selectable=False)
        yield Phase("training", self.parameters(model), steps)

    def penalty(self, model, phase):
        return -1000 * sum(p.sum() for p in phase.parameters.values()) if phase.updates else None

    def after_step(self, model, phase, step):
        [bias] = phase.parameters.values()
        SEEN.append((bias.detach().clone(), bias.grad.clone()))


def test_phases_penalties_and_hooks(run, job):
    SEEN.clear()
    settings = [
        "peft=head",
        f"peft._target_={__name__}.BurnIn",
        "model.dropout=0",
        "train.max_grad_norm=null",
    ]
    finished = run(*settings, "train.micro_batch_size=3", "train.max_steps=2")
    prepared, model = model_of(*job, *settings)
    batch = prepared.examples["train"].batch(next(shuffled_batches(44, 8, seed=0)), CPU)
    loss = torch.nn.functional.cross_entropy(logits_of(model, batch), batch.per_row["labels"])
    [start] = prepared.plan.method.parameters(model).values()
    [gradient] = torch.autograd.grad(loss, start)

    burn_in, first_step, _ = SEEN
    torch.testing.assert_close(burn_in, (start, gradient))
    torch.testing.assert_close(first_step[1], gradient - 1000)
    assert (first_step[0] > start).all()
    assert finished.result["steps"] == len(losses(finished)) == 2
    assert losses(finished)[0] == pytest.approx(loss.item(), abs=1e-5)
