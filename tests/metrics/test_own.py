"""A user's own metric, from selection to the report."""

import math
import sys

import numpy as np
import pytest

import pet
from pet.metrics import own, totals_of
from pet.metrics.totals import jackknife
from tests.samples import read_jsonl, validations

SOURCE = """
from math import log

def right(labels, predictions):
    return sum(a == b for a, b in zip(labels, predictions)) / len(labels)

def cost(labels, predictions, scores):
    return -sum(log(own[label] + 1e-9) for label, own in zip(labels, scores)) / len(labels)

def constant(labels, predictions):
    return 1

def broken(labels):
    return 1
"""


@pytest.fixture
def mine(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.delitem(sys.modules, "mine", raising=False)
    own._imported.cache_clear()
    (tmp_path / "code").mkdir()
    (tmp_path / "code" / "mine.py").write_text(SOURCE)
    return ["--config-dir", str(tmp_path / "code")]


def test_it_gives_the_report_of_the_same_metric_of_pets_without_being_imported(run, mine, tmp_path):
    for metric in ("accuracy", "mine.right"):
        for job in ("peft=lora seed=0", "peft=lora seed=1", "peft=bitfit seed=0", "peft=bitfit seed=1"):
            run(*mine, *job.split(), f"task.metric={metric}", f"study={metric}", "optimizer.lr=0.03")
    (tmp_path / "code" / "mine.py").unlink()
    own._imported.cache_clear()
    del sys.modules["mine"]
    [theirs], [ours] = (pet.compare(tmp_path / "runs" / name).contests for name in ("accuracy", "mine.right"))
    gap, expected = (table.differences["lora", "bitfit"] for table in (ours, theirs))
    assert (gap.mean, gap.half_width) == pytest.approx((expected.mean, expected.half_width))
    assert np.isfinite(gap.half_width)


def test_a_metric_where_lower_is_better_selects_the_lowest(run, mine, command, data_folder):
    finished = run(*mine, "task.metric=mine.cost", "train.eval_every=1", "optimizer.head_lr=0.1")
    costs = {line["step"]: line["validation/mine.cost"] for line in validations(finished)}
    assert finished.result["best_step"] == min(costs, key=costs.get) != max(costs, key=costs.get)
    test = finished.result["metrics"]["test"]
    saved = read_jsonl(finished.path / "predictions" / "test.jsonl")
    assert test["mine.cost"] == pytest.approx(
        -sum(math.log(row["scores"][row["label"]]) for row in saved) / 10
    )
    rows = read_jsonl(data_folder / "rte" / "test.jsonl")
    assert pet.load(finished, config_dir=mine[1]).evaluate(rows) == pytest.approx(test)


def test_a_stored_run_calls_it_only_for_one_who_trusts_it(run, mine, command, data_folder):
    finished, file = run(*mine, "task.metrics=[mine.right]"), data_folder / "rte" / "test.jsonl"
    for arguments in (["evaluate", finished.path, file], ["--config-path", finished.path]):
        assert "needs the metric mine.right" in command(*arguments, status=2)
    assert command("predict", finished.path, file)


def test_one_of_scikit_learn_needs_no_folder(run, command, data_folder):
    finished = run("task=stsb", "task.metric=sklearn.metrics.median_absolute_error")
    assert finished.result["scales"]["sklearn.metrics.median_absolute_error"]["higher_is_better"] is False
    assert "median_absolute_error" in command("evaluate", finished.path, data_folder / "stsb" / "test.jsonl")


def test_a_generative_task_gives_it_texts(run, mine, writing):
    test = run(
        *mine, *writing("llama"), "task.metric=mine.right", "task.metrics=[exact_match,rouge_l]"
    ).result["metrics"]["test"]
    assert test["mine.right"] == test["exact_match"] <= test["rouge_l"]


@pytest.mark.parametrize(
    ("name", "message"),
    [("constant", "which way is better"), ("broken", "TypeError"), ("absent", "can't be imported")],
)
def test_a_faulty_one_stops_the_job_before_it_trains(refusal, mine, name, message):
    assert message in refusal(*mine, f"task.metric=mine.{name}", "dry_run=true")


def test_blocks_of_rows_give_the_variance_of_single_rows(mine):
    sys.path.append(mine[1])
    rows = [{"label": 1, "prediction": int(hit)} for hit in np.random.default_rng(0).random(1500) < 0.7]
    exact = jackknife(totals_of("accuracy", rows[0]), rows)[1]
    assert own.influence("mine.right", rows, range(1500)).std() == pytest.approx(exact.std(), rel=0.1)
