"""Multi-task runs."""

import json

import pytest
import torch

import pet
from pet.training.loop import Trainer
from tests.samples import plan_of, read_jsonl, validations, weights
from tests.tables import tickets, write_csv


@pytest.fixture
def both(tmp_path):
    """One epoch is 6 steps of rte and 24 of tickets."""
    path = write_csv(tmp_path / "tickets.csv", tickets(240))
    return f"task=[rte,{{name:tickets,train:'{path}',split_by:position}}]"


def test_each_task_has_its_head_and_metrics_and_their_weighted_mean_selects(run, command, both, data_folder):
    finished = run(both, "task.weights=[3,1]", "train.eval_every=10")
    metrics = finished.result["metrics"]
    for split in ("validation", "test"):
        mean = 0.75 * metrics[f"{split}.rte"]["accuracy"] + 0.25 * metrics[f"{split}.tickets"]["macro_f1"]
        assert metrics[split]["mean"] == pytest.approx(mean)
    best = max(validations(finished), key=lambda line: (line["validation/mean"], -line["validation/loss"]))
    assert (best["step"], best["validation/rte/accuracy"]) == (
        finished.result["best_step"],
        metrics["validation.rte"]["accuracy"],
    )
    assert {name.split(".")[1] for name in weights(finished, "head")} == {"0", "1"}
    assert weights(finished, "delta").keys() == weights(run(), "delta").keys()

    file, saved = data_folder / "rte" / "test.jsonl", finished.path / "predictions" / "test.rte.jsonl"
    assert command("predict", finished.path, file, "--task", "rte") == saved.read_text()
    assert pet.load(finished).predict(read_jsonl(file), task="rte") == read_jsonl(saved)
    assert "--task (task= in Python): rte, tickets" in command("predict", finished.path, file, status=2)
    assert json.loads(command("evaluate", finished.path, "--task", "tickets")) == pytest.approx(
        metrics["test.tickets"]
    )
    assert str(finished.path) in command("--config-path", finished.path)


@pytest.mark.parametrize(
    ("settings", "steps"),
    [
        ([], 6),
        (["task.mixing=uniform"], 15),
        (["task.mixing=temperature"], 10),
        (["task.mixing=temperature", "task.temperature=4"], 12),
    ],
)
def test_the_mixing_decides_how_many_steps_each_task_has(run, both, monkeypatch, settings, steps):
    parts, backward = [], Trainer._backward
    monkeypatch.setattr(
        Trainer, "_backward", lambda *given: parts.append(given[3].batch.task_index) or backward(*given)
    )
    run(both, *settings)
    assert (parts.count(0), len(parts)) == (steps, 30)


def test_a_step_moves_the_head_of_its_own_task_alone(run, both):
    before, after = (weights(run(both, f"train.max_steps={steps}"), "head") for steps in (0, 1))
    assert len({name.split(".")[1] for name in before if not torch.equal(before[name], after[name])}) == 1


def test_what_defines_the_mixture_is_in_its_identity(job, both):
    changes = [
        [],
        ["task.weights=[2,1]"],
        ["task.mixing=uniform"],
        ["task.mixing=temperature"],
        ["task.metric=loss"],
    ]
    assert len({plan_of(*job, both, *change).identity for change in changes}) == len(changes)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ("task=[rte]", "two or more"),
        ("task=[rte,rte]", "different names"),
        ("task=[rte,stbs]", "Unknown task 'stbs'. Did you mean stsb?"),
        ("task=[rte,stsb] task.weights=[1]", "a number for each of rte, stsb"),
        ("task=[rte,stsb] task.metric=accuracy", "task.metric=mean or loss"),
        ("task=[rte,stsb] task.temperature=3", "needs task.mixing=temperature"),
        ("task=[rte,{name:x,trian:x.csv}]", "Unknown key task.tasks.1.trian"),
        ("task.mixing=uniform", "task=[rte,mrpc]"),
    ],
)
def test_mistakes_are_explained(refusal, settings, expected):
    assert expected in refusal(*settings.split())
