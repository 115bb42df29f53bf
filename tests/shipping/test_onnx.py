"""Exports for ONNX Runtime, against the runs' own predictions."""

import re

import numpy as np
import onnx
import onnxruntime
import pytest
from scipy.special import softmax
from tokenizers import Tokenizer

import pet
from pet.models.heads import ClassificationHead
from tests.marked import job_of, questions, sentences
from tests.samples import METHODS, PACKABLE, quickly, read_jsonl, saved_scores
from tests.tables import KINDS, of_kind


def logits_of(folder, rows):
    encoded = Tokenizer.from_file(str(folder / "tokenizer.json")).encode_batch(rows)
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    inputs = {
        each.name: np.array([getattr(row, fields[each.name]) for row in encoded])
        for each in session.get_inputs()
    }
    return session.run(None, inputs)[0]


def printed_by_card(folder):
    printed = []
    code = (folder / "README.md").read_text().split("```")[1].removeprefix("python")
    exec(code, {"print": lambda *parts: printed.append(parts)})
    return printed


@pytest.fixture
def assert_exported(run, command, test_file, tmp_path):
    def check(*keys):
        finished = run("train.select=last", "optimizer.lr=0.01", *keys)
        command("export", finished.path, tmp_path / "out", "--onnx")
        rows = [(row["sentence1"], row["sentence2"]) for row in read_jsonl(test_file)]
        scores = softmax(logits_of(tmp_path / "out", rows), axis=-1)
        np.testing.assert_allclose(scores, saved_scores(finished), atol=1e-4)

    return check


@pytest.mark.parametrize("method", quickly(METHODS, ["adapter", "prompt", "reft"]))
def test_every_method(assert_exported, method):
    assert_exported(f"peft={method}")


@pytest.mark.thorough
@pytest.mark.parametrize(
    "keys", ["peft=adapter", "peft=prefix model.pooling=mean", "peft=prompt model.pooling=last"]
)
@pytest.mark.parametrize("architecture", PACKABLE)
def test_every_encoder(assert_exported, model_folder, architecture, keys):
    if architecture == "mpnet":  # It can't take a prefix.
        keys = keys.replace("prefix", "reft")
    assert_exported(
        f"model.name={model_folder(architecture)}", *keys.split(), *["peft.tokens=4"] * ("=p" in keys)
    )


@pytest.mark.parametrize("kind", quickly([*KINDS, "tags", "answers"], ["spans", "regression"]))
def test_every_kind_has_a_card_that_runs_and_a_score_in_int8(run, command, tmp_path, kind):
    make = {"tags": sentences, "answers": questions}.get(kind)
    finished = run(*(job_of(make, tmp_path / "rows") if make else of_kind(kind, tmp_path)), "peft=adapter")
    printed = command("export", finished.path, tmp_path / "out", "--onnx", "--int8")
    before = float(re.search(r"goes from (\S+) to", printed)[1])
    assert before == pytest.approx(
        finished.result["metrics"]["validation"][finished.result["metric"]], abs=1e-3
    )
    assert printed_by_card(tmp_path / "out")
    assert "MatMulInteger" in {node.op_type for node in onnx.load(tmp_path / "out" / "model.onnx").graph.node}


def test_a_task_of_a_multi_task_run(run, command, tmp_path):
    finished = run("task=[rte,stsb]")
    assert "--task" in command("export", finished.path, tmp_path / "out", "--onnx", status=2)
    command("export", finished.path, tmp_path / "out", "--onnx", "--task", "rte")
    [expected] = pet.load(finished).predict([("A first text.", "A second text.")], task="rte")
    [(label, confidence)] = printed_by_card(tmp_path / "out")
    assert (label, confidence) == (expected["prediction"], pytest.approx(expected["scores"][label], abs=1e-5))


def test_a_graph_that_gives_other_logits_is_refused(command, lora_run, tmp_path, monkeypatch):
    monkeypatch.setattr(ClassificationHead, "traced_logits", lambda _, __, output, *___: output.logits + 1)
    assert "logits differ" in command("export", lora_run.path, tmp_path / "out", "--onnx", status=2)
    assert not any(tmp_path.iterdir())


def test_what_can_not_be_done_is_refused_before_any_work(command, run, writing, lora_run, tmp_path):
    assert "generates no text" in command(
        "export", run(*writing("gpt2")).path, tmp_path / "o", "--onnx", status=2
    )
    assert "goes with --onnx" in command("export", lora_run.path, tmp_path / "o", "--int8", status=2)
    alone = ["export", lora_run.path / "artifact", tmp_path / "o", "--onnx", "--int8"]
    assert "drop --int8" in command(*alone, status=2)
