import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from tests.samples import PACKABLE, logits_of, model_of


@pytest.fixture
def copy(model_folder, tmp_path):
    return shutil.copytree(model_folder(), tmp_path / "model")


def test_the_pooler_belongs_to_the_head_and_keeps_its_pretrained_weights(job, model_folder):
    _, model = model_of(*job)
    head = model.head_parameters()
    assert sorted(head) == [
        "bert.pooler.dense.bias",
        "bert.pooler.dense.weight",
        "classifier.bias",
        "classifier.weight",
    ]
    saved = load_file(model_folder() / "model.safetensors")
    assert torch.equal(head["bert.pooler.dense.weight"], saved["pooler.dense.weight"])
    assert model.backbone_size == sum(
        tensor.numel() for name, tensor in saved.items() if "pooler" not in name
    )


@pytest.mark.parametrize("labels", [2, 3])
def test_a_checkpoints_own_classifier_is_never_kept(job, model_folder, labels):
    folder = model_folder(with_head=True, num_labels=labels)
    heads = [
        model_of(*job, f"model={folder}", f"seed={seed}")[1].network.classifier.weight for seed in (0, 0, 1)
    ]
    assert torch.equal(heads[0], heads[1])
    assert not torch.equal(heads[0], heads[2])
    assert not torch.equal(heads[0], load_file(folder / "model.safetensors")["classifier.weight"][:2])


@pytest.mark.parametrize("architecture", [*PACKABLE, "albert"])
def test_one_value_sets_every_dropout(job, model_folder, architecture):
    prepared, model = model_of(*job, f"model={model_folder(architecture)}", "model.dropout=0.25", "peft=full")
    assert {module.p for module in model.modules() if isinstance(module, torch.nn.Dropout)} == {0.25}
    prepared, model = model_of(*job, f"model={model_folder(architecture)}", "model.dropout=0")
    batch = prepared.examples["train"].batch(range(4), torch.device("cpu"))
    torch.testing.assert_close(logits_of(model.train(), batch), logits_of(model.eval(), batch))


def test_weights_saved_in_half_precision_train_in_fp32(job, copy):
    save_file(
        {k: v.half() for k, v in load_file(copy / "model.safetensors").items()}, copy / "model.safetensors"
    )
    (copy / "config.json").write_text((copy / "config.json").read_text().replace("float32", "float16"))
    assert {p.dtype for p in model_of(*job, f"model={copy}")[1].parameters()} == {torch.float32}


@pytest.mark.parametrize(("architecture", "limit"), [("bert", 66), ("roberta", 64), ("mpnet", 64)])
def test_the_length_is_held_to_the_models_before_weights_load(
    refusal, model_folder, architecture, limit, monkeypatch
):
    monkeypatch.delattr("pet.models.loading.ModelLoader.load")
    model = f"model={model_folder(architecture)}"
    assert f"beyond the {limit} tokens" in refusal(model, f"data.max_length={limit + 1}")
    assert "Set it to 5 or more" in refusal(model, "data.max_length=4")


@pytest.mark.parametrize(
    ("file", "lack"),
    [("config.json", "config.json"), ("model.safetensors", "weights"), ("tokenizer.json", "tokenizer")],
)
def test_a_missing_or_damaged_file_is_refused(refusal, copy, file, lack):
    (copy / file).write_bytes((copy / file).read_bytes()[:100])
    assert lack in refusal(f"model={copy}")
    (copy / file).unlink()
    assert f"has no {lack}" in refusal(f"model={copy}")


def test_a_missing_folder_is_refused(refusal, tmp_path):
    assert "no model folder" in refusal(f"model.name={tmp_path / 'nothing'}")


def test_missing_or_misshapen_tensors_are_never_replaced_by_random_ones(refusal, copy):
    config = json.loads((copy / "config.json").read_text())
    (copy / "config.json").write_text(json.dumps(config | {"num_hidden_layers": 3}))
    assert "such as bert.encoder.layer.2." in refusal(f"model={copy}")
    (copy / "config.json").write_text(json.dumps(config | {"vocab_size": 60}))
    assert "such as bert.embeddings.word_embeddings.weight" in refusal(f"model={copy}")


@pytest.mark.parametrize("architecture", ["gpt2", "llama", "electra", "roberta"])
def test_the_model_gets_the_inputs_that_its_tokenizer_gives_it(job, model_folder, architecture):
    from transformers import AutoTokenizer

    prepared, model = model_of(*job, f"model={model_folder(architecture)}", "peft=head")
    train = prepared.examples["train"]
    row = train.rows[0]
    tokenizer = AutoTokenizer.from_pretrained(model_folder(architecture))
    expected = model.eval().network(**tokenizer(row.text, row.text_pair, return_tensors="pt")).logits
    torch.testing.assert_close(logits_of(model, train.batch([0], torch.device("cpu"))), expected)


CODE = """
from pathlib import Path
from transformers import GPT2Config, GPT2LMHeadModel

Path({note!r}).touch()
Config = type("Config", (GPT2Config,), {{"model_type": "own", "__module__": __name__}})
Model = type("Model", (GPT2LMHeadModel,), {{"config_class": Config, "__module__": __name__}})
"""


def test_a_models_own_code_runs_only_on_request(run, refusal, command, writing, writer_folder, tmp_path):
    folder, note = shutil.copytree(writer_folder("gpt2"), tmp_path / "own"), tmp_path / "ran"
    (folder / "own.py").write_text(CODE.format(note=str(note)))
    own = {"model_type": "own", "auto_map": {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}}
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | own))
    settings = [*writing("gpt2"), f"model.name={folder}"]
    assert "model.trust_remote_code=true" in refusal(*settings)
    assert not note.exists()
    finished = run(*settings, "model.trust_remote_code=true")
    assert note.exists()
    assert "--trust-remote-code" in command("evaluate", finished.path, status=2)
    scores = json.loads(command("evaluate", finished.path, "--trust-remote-code"))
    assert scores == pytest.approx(finished.result["metrics"]["test"])
