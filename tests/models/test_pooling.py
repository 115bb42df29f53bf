"""`model.pooling`, in heads, in embeddings and in exports."""

import json
import re
import shutil

import pytest
import torch
from peft import AutoPeftModelForSequenceClassification
from transformers import AutoModel, AutoTokenizer, pipeline

import pet
from tests.samples import plan_of, quickly, read_jsonl, saved_scores, temperature, weights

TRAINED = ["optimizer.lr=0.02", "optimizer.head_lr=0.02", "train.select=last"]


@pytest.fixture
def rows(data_folder):
    return read_jsonl(data_folder / "rte" / "test.jsonl")


@pytest.fixture
def embedder(model_folder, tmp_path):
    """Give a model's folder with the pooling file of sentence-transformers."""

    def folder(**config):
        copy = shutil.copytree(model_folder(), tmp_path / "embedder", dirs_exist_ok=True)
        (copy / "1_Pooling").mkdir(exist_ok=True)
        (copy / "1_Pooling" / "config.json").write_text(json.dumps(config))
        return f"model={copy}"

    return folder


def test_auto_takes_what_the_checkpoint_was_trained_for(job, embedder, model_folder):
    def pooling(*overrides):
        return plan_of(*job, *overrides).config.model.pooling

    assert pooling(embedder(pooling_mode_cls_token=False, pooling_mode_mean_tokens=True)) == "mean"
    assert pooling(embedder(pooling_mode="lasttoken")) == "last"
    assert pooling(embedder(pooling_mode="mean"), "model.pooling=first") == "first"
    assert pooling(f"model={model_folder('modernbert', classifier_pooling='mean')}") == "mean"
    assert pooling() is None


@pytest.mark.parametrize(
    ("architecture", "pooling"), [("bert", "mean"), ("bert", "last"), ("llama", "mean"), ("albert", "first")]
)
def test_the_head_and_the_embeddings_pool_the_backbones_states(
    run, model_folder, rows, architecture, pooling
):
    folder = model_folder(architecture)
    finished = run(f"model={folder}", f"model.pooling={pooling}", "peft=head")
    backbone, tokenizer = AutoModel.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    pool = {"first": lambda s: s[0], "mean": lambda s: s.mean(0), "last": lambda s: s[-1]}[pooling]
    inputs = (tokenizer(row["sentence1"], row["sentence2"], return_tensors="pt") for row in rows)
    expected = torch.stack([pool(backbone(**each).last_hidden_state[0]) for each in inputs]).detach()
    torch.testing.assert_close(torch.from_numpy(pet.load(finished).embed(rows)), expected)
    head = {name.rpartition(".")[2]: tensor for name, tensor in weights(finished, "head").items()}
    logits = torch.nn.functional.linear(torch.nn.functional.layer_norm(expected, [32]), **head)
    torch.testing.assert_close(saved_scores(finished), (logits / temperature(finished)).softmax(-1))


@pytest.mark.parametrize(
    "architecture", quickly(["bert", "roberta", "distilbert", "electra"], ["bert", "distilbert"])
)
def test_mean_pooling_exports_to_transformers_own_classifier(
    run, command, model_folder, rows, tmp_path, architecture
):
    finished = run(f"model={model_folder(architecture)}", "model.pooling=mean", *TRAINED)
    command("export", finished.path, tmp_path / "adapter", status=0 if architecture == "bert" else 2)
    command("export", finished.path, tmp_path / "merged", "--merge")
    pairs = [{"text": row["sentence1"], "text_pair": row["sentence2"]} for row in rows]
    answers = pipeline("text-classification", model=tmp_path / "merged", device="cpu")(
        pairs, top_k=None, batch_size=4
    )
    found = [[one["score"] for one in sorted(answer, key=lambda one: one["label"])] for answer in answers]
    torch.testing.assert_close(torch.tensor(found), saved_scores(finished), atol=1e-3, rtol=0)


@pytest.mark.parametrize("method", quickly(["lora", "dora", "pissa"], ["lora"]))
def test_an_averaging_adapter_loads_by_its_card_and_by_itself(run, command, rows, tmp_path, capsys, method):
    finished = run(f"peft={method}", "model.pooling=mean", *TRAINED)
    command("export", finished.path, tmp_path / "adapter")
    exec(
        re.search(r"```python\n(.*?)```", (tmp_path / "adapter" / "README.md").read_text(), re.DOTALL)[1], {}
    )
    [expected] = pet.load(finished).predict([("A first text.", "A second text.")])
    assert capsys.readouterr().out.strip() == expected["prediction"]
    texts = ([row[column] for row in rows] for column in ("sentence1", "sentence2"))
    inputs = AutoTokenizer.from_pretrained(tmp_path / "adapter")(*texts, padding=True, return_tensors="pt")
    logits = AutoPeftModelForSequenceClassification.from_pretrained(tmp_path / "adapter")(**inputs).logits
    torch.testing.assert_close(logits.softmax(-1), saved_scores(finished), atol=1e-3, rtol=0)


@pytest.mark.parametrize("method", ["ia3", "prompt"])
def test_an_adapter_that_could_be_loaded_without_the_averaging_is_refused(run, command, tmp_path, method):
    finished = run(f"peft={method}", "model.pooling=mean")
    assert "model.pooling=null" in command("export", finished.path, tmp_path / "adapter", status=2)


@pytest.mark.parametrize("method", ["lora", "bitfit"])
def test_init_from_keeps_the_pooling_of_the_head_that_it_keeps(run, refusal, command, tmp_path, method):
    first = run("model.pooling=mean", *TRAINED)
    command("export", first.path, tmp_path / "adapter")
    for source in (first.path, tmp_path / "adapter"):
        again = run(f"init_from={source}", f"peft={method}", "train.epochs=0")
        torch.testing.assert_close(saved_scores(again), saved_scores(first), atol=1e-4, rtol=0)
        assert pet.load(again).model.passes.pooling == "mean"
        assert "init_head=fresh" in refusal(f"init_from={source}", "model.pooling=last")


@pytest.mark.thorough
@pytest.mark.parametrize(("architecture", "pooling"), [("mpnet", "mean"), ("bert", "last")])
def test_any_other_pooling_exports_to_sentence_transformers(
    run, command, model_folder, rows, tmp_path, architecture, pooling
):
    finished = run(f"model={model_folder(architecture)}", f"model.pooling={pooling}", *TRAINED)
    assert "Add --merge" in command("export", finished.path, tmp_path / "out", status=2)
    assert "sentence-transformers" in command("export", finished.path, tmp_path / "out", "--merge")
    names = {}
    exec(re.search(r"```python\n(.*?)```", (tmp_path / "out" / "README.md").read_text(), re.DOTALL)[1], names)
    logits = names["model"].encode(
        [[row["sentence1"], row["sentence2"]] for row in rows], convert_to_tensor=True
    )
    torch.testing.assert_close(logits.softmax(-1), saved_scores(finished))
