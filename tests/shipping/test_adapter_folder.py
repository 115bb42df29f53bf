"""An export loads in the ways that people try first, and says nothing of the machine that made it."""

import json
import shutil

import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file

import pet
from tests.marked import job_of, questions, sentences
from tests.samples import quickly
from tests.tables import custom, of_kind, tickets, write_csv


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def three_classes(tmp_path):
    rows = [row | {"label": ["red", "green", "blue"][n % 3]} for n, row in enumerate(tickets(45))]
    return [*custom(write_csv(tmp_path / "rows.csv", rows)), "optimizer.lr=0.02"]


@pytest.mark.parametrize(
    "keys",
    quickly(
        ["peft=lora", "model.pooling=mean", "peft=pissa", "peft=ia3", "model.added_tokens=[<x>]"],
        ["model.pooling=mean"],
    ),
)
def test_the_pipeline_and_peft_give_the_runs_scores_by_name(run, command, three_classes, tmp_path, keys):
    finished = run(*three_classes, keys)
    printed = command("export", finished.path, "out")
    assert "transformers.pipeline('text-classification', model='./out')" in printed
    [expected] = pet.load(finished).predict(["yes <x> w3"])

    model = peft.AutoPeftModelForSequenceClassification.from_pretrained("out").eval()
    inputs = transformers.AutoTokenizer.from_pretrained("out")("yes <x> w3", return_tensors="pt")
    scores = zip(model.config.id2label.values(), model(**inputs).logits.softmax(-1)[0].tolist(), strict=True)
    assert dict(scores) == pytest.approx(expected["scores"], abs=1e-3)
    moved = shutil.move("out", tmp_path / "moved")
    [found] = transformers.pipeline("text-classification", model=str(moved), top_k=None)(["yes <x> w3"])
    assert {each["label"]: each["score"] for each in found} == pytest.approx(expected["scores"], abs=1e-3)


def test_the_adapter_still_goes_onto_the_original_backbone(command, lora_run, model_folder):
    command("export", lora_run.path, "out")
    config = transformers.AutoConfig.from_pretrained("out")
    backbone = transformers.AutoModelForSequenceClassification.from_pretrained(model_folder(), config=config)
    ids, whole = (
        torch.tensor([[0, 9, 12, 2]]),
        transformers.pipeline("text-classification", model="out").model,
    )
    torch.testing.assert_close(
        peft.PeftModel.from_pretrained(backbone, "out").eval()(ids).logits, whole(ids).logits
    )


def test_a_way_that_can_not_work_is_named_and_fails_for_the_user_too(run, command, three_classes):
    printed = command("export", run(*three_classes, "peft=prompt").path, "out")
    assert ("AutoPeftModelForSequenceClassification" in printed, "pipeline" in printed) == (True, False)
    with pytest.raises(ValueError, match="Could not load"):
        transformers.pipeline("text-classification", model="out")


@pytest.mark.thorough
@pytest.mark.parametrize(
    "kind", ["tags", "answers", "multiple_choice", "multilabel", "regression", "t5", "llama"]
)
def test_each_kind_has_both_ways(run, command, writing, tmp_path, kind):
    if make := {"tags": sentences, "answers": questions}.get(kind):
        keys = job_of(make, tmp_path / "rows")
    else:
        keys = writing(kind) if kind in ("t5", "llama") else of_kind(kind, tmp_path)
    printed = command("export", run(*keys).path, "out")
    assert [line.split(".")[0] for line in printed.splitlines() if line[0] == " "] == [
        "  transformers",
        "  peft",
    ]


def test_a_decoder_from_the_hub_needs_no_copy_and_no_short_limit(
    run, command, hub, writing, writer_folder, tmp_path
):
    hub.repositories["org/writer"] = writer_folder("llama")
    finished = run(*writing("llama"), "model.name=org/writer", "optimizer.lr=0.02")
    printed = command("export", finished.path, "out")
    assert ("pipeline('text-generation'" in printed, "AutoPeftModelForCausalLM" in printed) == (True, True)
    assert not (tmp_path / "out" / "backbone").exists()
    assert peft.PeftConfig.from_pretrained("out").base_model_name_or_path == "org/writer"
    assert transformers.GenerationConfig.from_pretrained("out").max_new_tokens > 20
    assert (
        "<assistant>" in json.loads((tmp_path / "out" / "tokenizer_config.json").read_text())["chat_template"]
    )
    ids = torch.tensor([[0, 9, 12, 8]])
    theirs = transformers.pipeline("text-generation", model="out").model(ids).logits
    torch.testing.assert_close(theirs, pet.load(finished).model.network(ids).logits)
    exec((tmp_path / "out" / "README.md").read_text().split("```")[1].removeprefix("python"), {})


@pytest.mark.parametrize("flag", ["", "--adapter-only", "--merge", "--onnx"])
def test_no_file_holds_a_path_of_this_machine(command, lora_run, tmp_path, tmp_path_factory, flag):
    command("export", lora_run.path, tmp_path / "out", *flag.split())
    files = [path for path in (tmp_path / "out").rglob("*") if path.is_file()]
    own = tmp_path_factory.getbasetemp().name.encode()
    assert [
        path.name for path in files if own in path.read_bytes() or b"site-packages" in path.read_bytes()
    ] == []
    assert (tmp_path / "out" / "backbone").exists() == (not flag)


@pytest.mark.parametrize("flag", ["", "--merge"])
def test_it_can_be_in_bf16(command, lora_run, tmp_path, flag):
    command("export", lora_run.path, "out", "--bf16", *flag.split())
    tensors = (
        tensor for path in tmp_path.glob("out/**/*.safetensors") for tensor in load_file(path).values()
    )
    assert {tensor.dtype for tensor in tensors} == {torch.bfloat16}
    [expected] = pet.load(lora_run).predict([("yes w1", "w2")])
    found = transformers.pipeline("text-classification", model="out")({"text": "yes w1", "text_pair": "w2"})
    assert found["score"] == pytest.approx(expected["scores"][found["label"]], abs=0.03)
