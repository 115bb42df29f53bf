"""The linear probe, as a baseline and as the start of the head."""

import json
import warnings

import numpy as np
import pytest
import torch

import pet
from pet.job import probe, setup
from tests.samples import assert_alike, losses, outputs, quickly, read_jsonl, validations, weights
from tests.tables import KINDS, of_kind, tickets, write_csv

PROBE = "model.head_init=auto"


@pytest.fixture
def any_probe_starts(monkeypatch):
    """The embeddings of these random models may say nothing about the labels."""
    monkeypatch.setattr(probe, "_LEAST_EXPLAINED", -np.inf)


def baseline(run, split="test"):
    return run.result["baselines"]["probe"]["metrics"][split]


def test_the_baseline_is_logistic_regression_on_the_frozen_embeddings(run, data_folder):
    from sklearn.linear_model import LogisticRegression
    from sklearn.metrics import log_loss
    from sklearn.preprocessing import scale

    shipped = run(PROBE, "peft=head", "train.epochs=0", "model.pooling=mean", "task.metric=loss")
    model, rows = (
        pet.load(shipped),
        {s: read_jsonl(data_folder / "rte" / f"{s}.jsonl") for s in ("train", "validation")},
    )
    train, held = (scale(model.embed(own).astype(float), axis=1) for own in rows.values())
    train, held = ((own - train.mean(0)) / np.sqrt(32 * np.square(train).mean(0)) for own in (train, held))
    labels, truth = ([row["label"] for row in own] for own in rows.values())
    with warnings.catch_warnings(action="ignore"):
        fits = [LogisticRegression(C=strength).fit(train, labels) for strength in (1, 10, 100, 1000)]
    best = min(log_loss(truth, fit.predict_proba(held)) for fit in fits)
    assert baseline(shipped, "validation")["loss"] == pytest.approx(best, abs=2e-3)
    assert shipped.result["baselines"]["probe"]["name"] == "frozen embeddings + logistic regression"


@pytest.mark.parametrize("task", ["rte", "stsb"])
@pytest.mark.parametrize(
    "architecture", quickly("bert roberta distilbert modernbert albert llama".split(), ["bert", "llama"])
)
def test_a_run_without_steps_ships_the_baseline(run, model_folder, architecture, task):
    shipped = run(PROBE, f"model={model_folder(architecture)}", f"task={task}", "peft=head", "train.epochs=0")
    for split in ("validation", "test"):
        assert shipped.result["metrics"][split] == pytest.approx(baseline(shipped, split), abs=1e-3)


@pytest.mark.parametrize("kind", sorted({*KINDS} - {"multiple_choice"}))
@pytest.mark.usefixtures("any_probe_starts")
def test_every_kind_starts_at_its_probe_and_reloads(run, command, tmp_path, kind):
    finished = run(PROBE, *of_kind(kind, tmp_path), "train.max_steps=2")
    start = validations(finished)[0]
    assert start["validation/loss"] == pytest.approx(baseline(finished, "validation")["loss"], abs=1e-3)
    assert json.loads(command("evaluate", finished.path)) == pytest.approx(finished.result["metrics"]["test"])


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.usefixtures("any_probe_starts")
def test_on_a_gpu_a_run_starts_at_its_probe(run, precision):
    on_gpu = ["hardware=gpu", f"hardware.precision={precision}", "data.max_train_rows=16"]
    finished = run(PROBE, *on_gpu, "model.pooling=mean", "train.max_steps=1")
    start = validations(finished)[0]
    assert start["validation/loss"] == pytest.approx(baseline(finished, "validation")["loss"], abs=0.05)


def test_all_methods_and_seeds_start_from_one_probe_that_is_fitted_once(run, monkeypatch, tmp_path):
    shared = [PROBE, f"data.cache_dir={tmp_path}", "train.epochs=0"]
    first = run(*shared, "peft=lora")
    monkeypatch.setattr(probe, "_fit", None)
    for other in (run(*shared, "peft=prompt"), run(*shared, "peft=sam", "seed=1")):
        torch.testing.assert_close(weights(other, "head"), weights(first, "head"), atol=0, rtol=0)


@pytest.mark.parametrize("method", ["prompt", "p_tuning", "prefix"])
@pytest.mark.parametrize("still_serves", [True, False])
def test_virtual_tokens_get_a_probe_of_their_own_if_the_shared_one_fails_them(
    run, monkeypatch, tmp_path, method, still_serves
):
    explains, fitted, start_heads = iter([1.0, -0.9 if still_serves else -1.1, 1.0]), [], setup.start_heads
    monkeypatch.setattr(probe, "_explained", lambda *_: next(explains))
    monkeypatch.setattr(setup, "start_heads", lambda *given: (fitted.extend(given[2]), start_heads(*given)))
    shared = [PROBE, "task=stsb", "model.pooling=mean", "train.max_steps=1", f"data.cache_dir={tmp_path}"]
    runs = run(*shared, "peft=head"), run(*shared, f"peft={method}")
    assert (fitted[0] == fitted[1], baseline(runs[1])) == (still_serves, baseline(runs[0]))
    own = fitted[1]["baseline"]["metrics"]["validation"]["loss"]
    assert (validations(runs[1])[0]["validation/loss"] == pytest.approx(own, abs=1e-5)) != still_serves


@pytest.mark.usefixtures("any_probe_starts")
def test_training_that_only_harms_ends_with_the_probe(run, command):
    ruined = run(PROBE, "peft=full", "optimizer.lr=0.3", "model.pooling=mean", "task.metric=loss")
    assert (validations(ruined)[0]["step"], ruined.result["best_step"]) == (0, 0)
    assert ruined.result["metrics"]["test"] == pytest.approx(baseline(ruined), abs=1e-4)
    printed = " ".join(command("report", ruined.path.parent).split())
    assert "frozen embeddings + logistic regression" in printed
    assert "never did better on validation than before" in printed


@pytest.mark.parametrize(("task", "steps", "scale"), [("rte", 4, 1 / 2), ("rte", 8, 1 / 3), ("stsb", 8, 1)])
@pytest.mark.usefixtures("any_probe_starts")
def test_a_long_run_of_a_classifier_starts_less_sure_than_its_probe(run, monkeypatch, task, steps, scale):
    monkeypatch.setattr(probe, "_SHORT_RUN", 2)
    shared = [PROBE, f"task={task}", "peft=head", "model.pooling=mean"]
    fitted = run(*shared, "train.epochs=0")
    still = run(*shared, f"train.max_steps={steps}", "optimizer.lr=1e-12")
    for name in ("heads.0.classifier.weight", "heads.0.classifier.bias"):
        torch.testing.assert_close(weights(still, "head")[name], scale * weights(fitted, "head")[name])
    metric = still.result["metric"]
    assert still.result["metrics"]["test"][metric] == pytest.approx(baseline(still)[metric], abs=1e-4)


@pytest.mark.usefixtures("any_probe_starts")
def test_a_head_that_trains_alone_is_not_faulted_for_ending_as_the_probe(run, command):
    alone = run(PROBE, "peft=head", "optimizer.lr=30", "model.pooling=mean", "task.metric=loss")
    assert alone.result["best_step"] == 0
    assert "never did better" not in " ".join(command("report", alone.path.parent).split())


@pytest.mark.parametrize("tells", [True, False])
def test_a_probe_starts_the_head_only_if_the_embeddings_tell_the_label(run, tmp_path, tells):
    rows = [
        {
            "text": f"w{n % 2} w{n % 2} w{2 + n // 2 % 12} w{15 + n // 24}",
            "label": "ab"[n % 2 if tells else n * n % 7 % 2],
        }
        for n in range(200)
    ]
    settings = ["task=custom", f"task.train={write_csv(tmp_path / 'rows.csv', rows)}", "model.pooling=mean"]
    probed, fresh = run(*settings, PROBE), run(*settings)
    assert (losses(probed) == losses(fresh)) != tells
    assert "probe" in probed.result["baselines"]


def test_each_task_of_a_mixture_has_its_probe(run):
    shipped = run(PROBE, "task=[rte,stsb]", "train.epochs=0")
    for split in ("test.rte", "test.stsb", "test"):
        assert shipped.result["metrics"][split] == pytest.approx(baseline(shipped, split), abs=1e-3)


def test_where_there_is_no_probe_auto_keeps_the_models_own_start(run, refusal, writing):
    assert "head_init" not in run(PROBE, *writing("llama"), "dry_run=true").result["spec"]["model"]
    assert "has no linear probe" in refusal("model.head_init=probe", *writing("llama"))


def test_a_cold_cache_gives_the_same_run_as_a_warm_one(run, tmp_path):
    cold, warm = (run(PROBE, f"data.cache_dir={tmp_path}", f"study={name}") for name in "ab")
    assert outputs(cold.path) == outputs(warm.path)


@pytest.mark.thorough
@pytest.mark.parametrize("strategy", ["ddp", "fsdp", "pipeline"])
def test_several_processes_fit_the_same_probe(run, tmp_path, strategy):
    shared = [PROBE, "model.pooling=mean", "model.dropout=0", "peft=pissa", "task=stsb"]
    split = ["hardware.processes=2", f"hardware.strategy={strategy}", "study=many"]
    assert_alike(
        run(*shared, *split, f"data.cache_dir={tmp_path / 'a'}"),
        run(*shared, f"data.cache_dir={tmp_path / 'b'}"),
    )


@pytest.mark.thorough
@pytest.mark.parametrize("strategy", ["ddp", "fsdp", "pipeline"])
def test_several_processes_try_the_probe_on_a_prompt_alike(run, tmp_path, strategy):
    table = ["task=custom", f"task.train={write_csv(tmp_path / 'rows.csv', tickets(80))}"]
    shared = [PROBE, *table, "model.pooling=mean", "model.dropout=0", "peft=prompt", "train.max_steps=2"]
    split = ["hardware.processes=2", f"hardware.strategy={strategy}", "study=many"]
    many = run(*shared, *split, f"data.cache_dir={tmp_path / 'a'}")
    assert "Trying the probe on" in (many.path / "run.log").read_text()
    assert_alike(many, run(*shared, f"data.cache_dir={tmp_path / 'b'}"))


def test_a_class_that_train_lacks_does_not_cost_the_head_its_probe(run, tmp_path):
    splits = {"train": tickets(60), "validation": tickets(20, "validation")}
    splits["validation"][:2] = [row | {"label": "rare"} for row in splits["validation"][:2]]
    files = [f"task.{name}={write_csv(tmp_path / f'{name}.csv', rows)}" for name, rows in splits.items()]
    finished = run(PROBE, "task=custom", *files, "task.labels=[calm,urgent,rare]", "model.pooling=mean")
    start = validations(finished)[0]
    assert start["validation/loss"] == pytest.approx(baseline(finished, "validation")["loss"], abs=1e-3)
