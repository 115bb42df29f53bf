"""What every kind of task must do, alone and in a multi-task run."""

import json
from functools import cache

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import f1_score

import pet
from pet.tasks.multilabel import best_threshold
from tests.samples import (
    METHODS,
    PACKABLE,
    logits_of,
    losses,
    model_of,
    quick_job,
    quickly,
    read_jsonl,
    scores,
    weights,
)
from tests.tables import KINDS, custom, of_kind, tagged, tickets, write_csv

CPU = torch.device("cpu")
LEARNING = ["peft=full", "optimizer.lr=3e-3", "train.epochs=8", "train.eval_every=32", "model.dropout=0"]


@pytest.fixture(scope="module")
def trained(model_folder, data_folder, tmp_path_factory):
    @cache
    def train(kind):
        folder = tmp_path_factory.mktemp(kind)
        job = quick_job(model_folder(initializer_range=0.05), data_folder, folder / "runs")
        return pet.run(*job, *of_kind(kind, folder, 160), *LEARNING), folder / f"{kind}.csv"

    return train


@pytest.mark.parametrize("kind", KINDS)
def test_it_learns_and_its_artifact_and_report_give_the_same_again(trained, command, kind):
    finished, _ = trained(kind)
    result = finished.result
    assert (result["spec"]["task"]["kind"], result["packed"]) == (kind, True)
    majority = result["baselines"]["majority"]["metrics"]["test"][result["metric"]]
    assert result["metrics"]["test"][result["metric"]] > 0.85 > majority
    assert json.loads(command("evaluate", finished.path)) == pytest.approx(result["metrics"]["test"])
    [contest] = pet.compare(finished.path.parent).contests
    assert len(contest.recommended_run.test.influence)


def test_regression_predicts_in_the_labels_own_unit_and_scales_by_train_alone(trained):
    finished, _ = trained("regression")
    assert finished.result["metrics"]["test"]["rmse"] < 500
    held = [
        row["label"]
        for name in ("validation", "test")
        for row in read_jsonl(finished.path / "predictions" / f"{name}.jsonl")
    ]
    total = 80 * (9000.5 + 5000) + sum(range(160))
    assert finished.result["fitted"][0]["mean"] == pytest.approx(
        (total - sum(held)) / (160 - len(held)), rel=1e-9
    )


@given(st.lists(st.tuples(st.integers(1, 19), st.booleans()), min_size=1, max_size=12))
def test_no_threshold_has_a_better_f1_than_the_chosen_one(pairs):
    chances, truth = np.array([score / 20 for score, _ in pairs]), np.array([flag for _, flag in pairs])

    def f1(threshold):
        return 2 * (truth & (chances > threshold)).sum() / max(1, truth.sum() + (chances > threshold).sum())

    chosen = best_threshold(chances, truth)
    assert f1(chosen) == max(map(f1, np.arange(0.025, 1, 0.05)))
    assert chosen == 0.5 or f1(chosen) > f1(0.5)


def test_thresholds_come_from_validation_alone_and_go_with_the_artifact(run, tmp_path):
    rows, found = tagged(100), []
    files = [
        f"task.validation={write_csv(tmp_path / 'v.csv', rows[40:70])}",
        f"task.test={tmp_path / 'test.csv'}",
    ]
    for test in (rows[70:], [row | {"tags": "w0"} for row in rows[70:]]):
        write_csv(tmp_path / "test.csv", test)
        finished = run(*custom(write_csv(tmp_path / "t.csv", rows[:40])), *files)
        found.append(finished.result["fitted"][0]["thresholds"])
    assert found[0] == found[1] != dict.fromkeys(found[0], 0.5)

    validation = read_jsonl(finished.path / "predictions" / "validation.jsonl")
    truth = np.array([[name in row["label"] for name in found[0]] for row in validation])
    chances = np.array([[*row["scores"].values()] for row in validation])
    assert [*map(best_threshold, chances.T, truth.T)] == [*found[0].values()]
    expected = [f1_score(truth, chances > [*found[0].values()], average=mean) for mean in ("macro", "micro")]
    assert [*finished.result["metrics"]["validation"].values()][:2] == pytest.approx(expected)
    assert pet.load(finished).predict(test) == read_jsonl(finished.path / "predictions" / "test.jsonl")


@pytest.mark.parametrize("kind", ["multiple_choice", "multi"])
@pytest.mark.parametrize("architecture", quickly(PACKABLE, quick=["bert", "modernbert"]))
def test_packed_gives_the_logits_and_gradients_of_padded(job, model_folder, tmp_path, kind, architecture):
    settings = [f"model.name={model_folder(architecture)}", "peft=full", "hardware.packing=true"]
    prepared, model = model_of(*job, *of_kind(kind, tmp_path, 30), *settings)
    for task, examples in zip(prepared.plan.tasks, prepared.of_each_task("train"), strict=True):
        batch, found = examples.batch(range(6), CPU), []
        for packed in (True, False):
            model.zero_grad()
            task.loss(logits := logits_of(model.eval(), batch, packed), batch.per_row["labels"]).backward()
            found.append(
                [logits, {name: p.grad for name, p in model.named_parameters() if p.grad is not None}]
            )
        torch.testing.assert_close(*found, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("kind", ["multiple_choice", "multi"])
@pytest.mark.parametrize("method", quickly(METHODS, ["sam"]))
def test_every_method_trains_and_reloads_it(run, command, tmp_path, kind, method):
    finished = run(
        *of_kind(kind, tmp_path, 30), f"peft={method}", "train.micro_batch_size=3", "train.epochs=2"
    )
    assert finished.result["packed"] == (method != "prefix")
    metrics = json.loads(command("evaluate", finished.path))
    assert metrics["loss"] == pytest.approx(finished.result["metrics"]["test"]["loss"], abs=1e-6)


@pytest.mark.parametrize("kind", ["multiple_choice", "spans", "multilabel"])
def test_micro_batches_change_no_loss(run, tmp_path, kind):
    job = [*of_kind(kind, tmp_path, 30), "model.dropout=0"]
    assert losses(run(*job, "train.micro_batch_size=3", "study=b")) == pytest.approx(
        losses(run(*job)), abs=1e-5
    )


@pytest.mark.parametrize("kind", ["multiple_choice", "spans"])
@pytest.mark.parametrize("architecture", ["albert", "gpt2"])
def test_on_an_unknown_architecture_or_a_decoder_a_row_does_not_depend_on_its_neighbours(
    run, model_folder, tmp_path, kind, architecture
):
    finished = run(*of_kind(kind, tmp_path, 30), f"model.name={model_folder(architecture)}")
    model, rows = pet.load(finished), KINDS[kind][0](6)
    assert finished.result["packed"] == (architecture == "gpt2")
    torch.testing.assert_close(
        scores(model.predict(rows)), torch.cat([scores(model.predict([row])) for row in rows])
    )


def test_a_choice_that_a_row_lacks_has_no_chance(trained):
    predictions = pet.load(trained("multiple_choice")[0]).predict(KINDS["multiple_choice"][0](4))
    assert [row["scores"]["C"] > 0 for row in predictions] == [False, True, False, True]


@pytest.mark.thorough
@pytest.mark.parametrize("merge", [["--merge"], []])
@pytest.mark.parametrize("kind", ["multilabel", "regression", "multiple_choice"])
def test_the_code_in_an_exports_card_gives_pets_answer(run, command, model_folder, tmp_path, kind, merge):
    finished = run(*of_kind(kind, tmp_path, 30), f"model.name={model_folder('roberta')}", "optimizer.lr=0.02")
    command("export", finished.path, tmp_path / "out", *merge)
    source = (tmp_path / "out" / "README.md").read_text().partition("```python")[2].partition("```")[0]
    texts = {
        "A text.": "w1 w2",
        "A question.": "w1 w2",
        "A first answer.": "yes w3",
        "A second answer.": "no",
    }
    for placeholder, text in texts.items():
        source = source.replace(placeholder, text)
    exec(source, {"print": (printed := []).append})
    row = {"text": "w1 w2", "A": "yes w3", "B": "no"}
    [ours] = pet.load(finished).predict([row])
    if kind == "regression":
        assert (printed[0][0]["score"] if merge else printed[0]) == pytest.approx(
            ours["prediction"], rel=1e-4
        )
    else:
        assert printed == [row[ours["prediction"]] if kind == "multiple_choice" else ours["prediction"]]


def test_a_head_that_transformers_lacks_is_not_exported(trained, command, tmp_path):
    message = command("export", trained("spans")[0].path, tmp_path / "out", "--merge", status=2)
    assert "no class with this task's head" in message


@pytest.mark.parametrize(
    ("name", "holds"),
    [
        ("xavier", lambda w: 0.95 < w.abs().max() / (6 / 64) ** 0.5 <= 1),
        ("kaiming", lambda w: w.std().item() == pytest.approx((2 / 32) ** 0.5, rel=0.08)),
        ("orthogonal", lambda w: torch.allclose(w @ w.T, torch.eye(32), atol=1e-5)),
        ("normal", lambda w: w.std().item() == pytest.approx(0.2, rel=0.08)),
    ],
)
def test_the_heads_initialiser_reaches_its_new_layers_and_spares_a_pretrained_pooler(
    run, model_folder, name, holds
):
    job = ["train.epochs=0", f"model.head_init={name}"]
    assert holds(
        weights(run(*job, f"model.name={model_folder('roberta')}"), "head")["classifier.dense.weight"]
    )
    chosen, plain = weights(run(*job), "head"), weights(run("train.epochs=0"), "head")
    assert [key for key in plain if not torch.equal(plain[key], chosen[key])] == ["classifier.weight"] * (
        name != "normal"
    )


def test_of_very_many_classes_a_prediction_keeps_the_top_scores_and_its_labels(run, command, tmp_path):
    names = ",".join(["urgent", "calm", *(f"c{number}" for number in range(998))])
    finished = run(*custom(write_csv(tmp_path / "t.csv", tickets(40))), f"task.labels=[{names}]")
    for row in read_jsonl(finished.path / "predictions" / "test.jsonl"):
        assert len(row["scores"]) <= 21
        assert (max(row["scores"], key=row["scores"].get), row["label"] in row["scores"]) == (
            row["prediction"],
            True,
        )
    assert "can't be judged:" not in command("report", finished.path.parent)


def test_texts_that_the_tokenizer_cannot_read_are_refused(refusal, tmp_path):
    rows = [row | {"text": f"{chr(0x1F600 + n)} 🎉 🎉 🎉 🎉 🎉 🎉 🎉"} for n, row in enumerate(tickets(40))]
    assert "no token for 80% of the training texts" in refusal(*custom(write_csv(tmp_path / "t.csv", rows)))


def test_a_report_without_texts_quotes_no_row_in_its_warnings(run, command, tmp_path):
    study = run(
        *custom(write_csv(tmp_path / "t.csv", [*tickets(40), {"text": "w1", "label": "Anna is ill"}]))
    ).path.parent
    for flags in ([], ["--no-texts"]):
        command("report", study, *flags)
        assert any("Anna" in path.read_text() for path in study.glob("re*.*")) != bool(flags)
