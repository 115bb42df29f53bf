"""Calibrated scores, abstaining, sampling and chats."""

import csv
import io
import sys

import numpy as np
import pytest
import torch
from sklearn.metrics import log_loss

import pet
from pet.metrics.confidence import Outcomes, confidence_of
from pet.shipping.trained import TrainedModel
from pet.tasks.calibration import fit_temperature
from tests.samples import WORDS, quick_job, read_jsonl, write_jsonl
from tests.studies import write_run
from tests.tables import custom, write_csv

CLASSES = [f"c{number:02}" for number in range(12)]
ROWS = [{"body": f"{WORDS[n % 12]} {WORDS[12 + n // 12]}", "team": CLASSES[n % 12]} for n in range(144)]


@pytest.fixture(scope="module")
def many(model_folder, data_folder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("many")
    job = quick_job(model_folder(), data_folder, folder)
    return pet.run(*job, *custom(write_csv(folder / "t.csv", ROWS)), "optimizer.lr=0.02", "train.epochs=2")


@pytest.fixture(scope="module")
def talker(writer_folder, data_folder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("talker")
    turns = ([("user", f"{first} w1"), ("assistant", "yes")] for first in WORDS)
    chats = [{"messages": [{"role": role, "content": text} for role, text in own]} for own in turns]
    write_jsonl(folder / "chats.jsonl", chats)
    job = quick_job(writer_folder("llama"), data_folder, folder)
    return pet.run(*job, *custom(folder / "chats.jsonl"), "task.max_new_tokens=6", "train.epochs=0")


def summed(labels):
    return lambda logits: torch.nn.functional.cross_entropy(logits, labels, reduction="sum")


@pytest.mark.parametrize("temperature", [0.4, 3.0])
def test_the_temperature_that_made_the_labels_is_found(temperature):
    generator = torch.Generator().manual_seed(0)
    logits = 2 * torch.randn(20_000, 5, generator=generator)
    labels = torch.multinomial((logits / temperature).softmax(-1), 1, generator=generator)[:, 0]
    assert fit_temperature(logits, summed(labels)) == pytest.approx(temperature, rel=0.04)


def test_a_few_rows_that_are_all_right_give_no_certainty():
    logits = torch.tensor([[1.0, 0.0]] * 10)
    temperature = fit_temperature(logits, summed(torch.zeros(10, dtype=torch.long)))
    assert 0.8 < (logits / temperature).softmax(-1)[0, 0] < 0.99


def test_a_runs_scores_are_calibrated_on_validation(many):
    rows = read_jsonl(many.path / "predictions" / "validation.jsonl")
    loss = log_loss(
        [row["label"] for row in rows], [[*row["scores"].values()] for row in rows], labels=CLASSES
    )
    assert loss < many.result["metrics"]["validation"]["loss"] - 0.01
    assert many.result["fitted"][0]["temperature"] < 1


def test_outcomes_count_the_decided_rows_and_the_gap():
    def rows(score, right, wrong):
        labels = ["a"] * right + ["b"] * wrong
        return [
            {"prediction": "a", "label": label, "scores": {"a": score, "b": 1 - score}} for label in labels
        ]

    outcomes = Outcomes.of([*rows(0.6, 12, 8), *rows(0.9, 14, 6)])
    assert (outcomes.at(0.9), outcomes.at(0), outcomes.at(0.91)) == ((20, 14), (40, 26), (0, 0))
    assert outcomes.calibration_error() == pytest.approx((0 + 0.2) / 2)
    assert confidence_of({"prediction": ["a"], "scores": {"a": 0.9, "b": 0.2}}) == pytest.approx(0.72)


def test_the_report_says_what_abstaining_gains(command, tmp_path):
    def line(row):
        return {"scores": dict.fromkeys(["no", "yes"], 0.6 if row < 100 else 0.92)}

    write_run(tmp_path, test=0.8, line=line)
    command("report", tmp_path)
    assert "| 0.7 | 75.0 | 100.0 | 75.0 | 100.0 |" in (tmp_path / "report.md").read_text()
    assert {"calibration", "coverage"} <= {p.stem.rpartition("-")[2] for p in tmp_path.glob("figures/*.svg")}


def test_a_table_has_a_confidence_and_as_many_classes_as_were_asked_for(command, many, tmp_path):
    new = write_csv(tmp_path / "new.csv", [{"text": "w9 w9", "note": row["body"]} for row in ROWS[:24]])
    exact = pet.load(many).predict([row["body"] for row in ROWS[:24]])
    confidences = [max(row["scores"].values()) for row in exact]

    def table(*flags):
        command("predict", many.path, new, "--text", "note", "-o", tmp_path / "out.csv", *flags)
        return [*csv.DictReader((tmp_path / "out.csv").read_text().splitlines())]

    plain = table()
    assert [*plain[0]] == ["text", "note", "prediction", "confidence"]
    assert [row["confidence"] for row in plain] == [f"{each:.4g}" for each in confidences]
    assert [*table("--top-k", 12)[0]][4:] == [f"score_{name}" for name in CLASSES]
    threshold = float(np.median(confidences))
    for row, line in zip(table("--top-k", 2, "--min-confidence", threshold), exact, strict=True):
        first, second, *_ = sorted(line["scores"], key=line["scores"].get, reverse=True)
        assert (row["top_1"], row["top_2"], row["top_2_score"]) == (
            first,
            second,
            f"{line['scores'][second]:.4g}",
        )
        assert row["prediction"] == (first if line["scores"][first] >= threshold else "")
    assert "no column 'noet'" in command("predict", many.path, new, "--text", "noet", status=2)


def test_python_abstains_too(many):
    [line] = pet.load(many).predict(["w1 w2"], min_confidence=1, top_k=3)
    assert (line["prediction"], len(line["scores"])) == (None, 3)
    assert line["confidence"] == next(iter(line["scores"].values()))


@pytest.mark.parametrize(
    ("generates", "flags", "message"),
    [
        (False, "--min-confidence 90", "from 0 to 1"),
        (False, "--top-k 0", "from 1 up"),
        (False, "--temperature 1", "generates text"),
        (False, "--text-pair b", "have only one"),
        (True, "--top-k 2", "scores classes"),
        (True, "--seed 2", "Add a temperature"),
        (True, "--temperature nan", "0 or more"),
    ],
)
def test_a_flag_that_would_do_nothing_is_refused(command, many, talker, generates, flags, message):
    assert message in command("predict", (talker if generates else many).path, "x", *flags.split(), status=2)


def test_sampling_follows_its_seed_and_leaves_scoring_greedy(talker):
    model, rows = pet.load(talker), ["w1 w2", "w3"] * 4

    def texts(**options):
        return [row["prediction"] for row in model.predict(rows, **options)]

    before, greedy, sampled = torch.get_rng_state(), texts(), texts(temperature=1.5)
    assert len({*greedy}) <= 2 < len({*sampled})
    assert sampled == texts(temperature=1.5, seed=0) != texts(temperature=1.5, seed=1)
    assert texts(temperature=1.5, top_p=1e-6) == texts(temperature=0) == texts() == greedy
    assert torch.equal(before, torch.get_rng_state())


def test_a_chat_remembers_its_turns_until_an_empty_line(command, talker, many, monkeypatch):
    asked, predict = [], TrainedModel.predict

    def watched(model, rows, **options):
        asked.append([message["content"] for message in rows[0]])
        return predict(model, rows, **options)

    [first] = pet.load(talker, max_new_tokens=3).predict([[{"role": "user", "content": "w1"}]])
    monkeypatch.setattr(TrainedModel, "predict", watched)
    monkeypatch.setattr(sys, "stdin", io.StringIO("w1\nw2\n\nw1\n"))
    replies = command("chat", talker.path, "--max-new-tokens", 3).splitlines()
    assert replies[0] == replies[2] == first["prediction"]
    assert asked == [["w1"], ["w1", replies[0], "w2"], ["w1"]]
    assert "generates no text" in command("chat", many.path, status=2)
