"""A kind with a label on each token, written against the public seams alone."""

import json
import sys

import pytest
import torch

import pet
from tests.samples import WORDS, losses, read_jsonl, write_jsonl

SOURCE = """
from torch import nn

from pet.tasks import ModuleHead, Task


class AtTargets(nn.Linear):
    def forward(self, hidden, batch):
        return super().forward(hidden[batch.target_places])


class TagHead(ModuleHead):
    def module(self, width):
        return AtTargets(width, 2)


class Tagging(Task):
    usual_metrics = ["exact_match"]

    def possible_metrics(self):
        return ["exact_match"]

    def read_label(self, value):
        return tuple(value)

    def head(self):
        return TagHead()

    def encode(self, tokenizer, rows, max_length):
        ids = tokenizer([row.text for row in rows])["input_ids"]
        tags = [[0, *(row.label or [0] * (len(own) - 2)), 0] for row, own in zip(rows, ids)]
        return {"input_ids": ids, "tags": tags, "is_target": [[0, *[1] * (len(own) - 2), 0] for own in ids]}

    def loss(self, logits, labels):
        return nn.functional.cross_entropy(logits, labels, reduction="sum")

    def batch_loss(self, logits, batch):
        return self.loss(logits, batch.per_token["tags"][batch.target_places])

    def prediction(self, logits, label):
        chances = logits.softmax(-1)[:, 1].tolist()
        return {"prediction": logits.argmax(-1).tolist(), "label": label and list(label), "chances": chances}
"""


@pytest.fixture
def tagging(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.delitem(sys.modules, "tagging", raising=False)
    (tmp_path / "mine" / "task").mkdir(parents=True)
    (tmp_path / "mine" / "tagging.py").write_text(SOURCE)
    (tmp_path / "mine" / "task" / "tags.yaml").write_text(
        "name: tags\n_target_: tagging.Tagging\nmetric: auto\n"
    )
    for split, numbers in {"train": range(40), "validation": range(40, 48), "test": range(48, 56)}.items():
        texts = [[WORDS[(n * n + 3 * n * k + k) % 7] for k in range(2 + n % 6)] for n in numbers]
        rows = [{"text": " ".join(text), "label": [int(word == "yes") for word in text]} for text in texts]
        write_jsonl(tmp_path / "data" / "tags" / f"{split}.jsonl", rows)
    return [
        "--config-dir",
        str(tmp_path / "mine"),
        "task=tags",
        f"data.dir={tmp_path / 'data'}",
        "model.dropout=0",
    ]


def test_it_learns_predicts_and_is_reported(run, command, tagging, tmp_path):
    finished = run(*tagging, "train.epochs=8", "optimizer.lr=0.02", "optimizer.head_lr=0.05")
    rows, metrics = (
        read_jsonl(finished.path / "predictions" / "test.jsonl"),
        finished.result["metrics"]["test"],
    )
    assert metrics["exact_match"] > 0.8
    chances, tags = (torch.tensor([n for row in rows for n in row[key]]) for key in ("chances", "label"))
    assert metrics["loss"] == pytest.approx(
        torch.nn.functional.binary_cross_entropy(chances, tags.float()).item(), abs=1e-4
    )
    assert json.loads(command("evaluate", finished.path, *tagging[:2])) == pytest.approx(metrics)
    assert pet.load(finished, config_dir=tagging[1]).predict(["w1 yes w2"])[0]["prediction"] == [0, 1, 0]
    assert "Verdict" in command("report", finished.path.parent)


@pytest.mark.parametrize("method", ["lora", "prompt", "prefix", "sam"])
def test_micro_batches_and_padding_change_no_loss(run, tagging, method):
    plain = run(
        *tagging, f"peft={method}", "hardware.packing=false", "train.micro_batch_size=3", "study=plain"
    )
    assert losses(run(*tagging, f"peft={method}")) == pytest.approx(losses(plain), abs=1e-4)


@pytest.mark.thorough
@pytest.mark.parametrize("strategy", ["ddp", "fsdp", "pipeline"])
def test_every_strategy_runs_it(run, tagging, strategy):
    many = run(*tagging, f"hardware.strategy={strategy}", "hardware.processes=2", "study=many")
    one = run(*tagging)
    assert losses(many) == pytest.approx(losses(one), abs=1e-4)
    assert many.result["metrics"]["test"] == pytest.approx(one.result["metrics"]["test"], abs=1e-4)
