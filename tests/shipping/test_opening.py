"""A run opens wherever it is moved, and only with its own backbone and whole files."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

import pet
from pet.system.files import file_fingerprint
from tests.samples import read_jsonl, saved_scores, scores


def edit_manifest(run, change):
    path = run / "artifact" / "artifact.json"
    manifest = json.loads(path.read_text())
    change(manifest)
    path.write_text(json.dumps(manifest))


def test_a_run_or_its_artifact_alone_works_from_anywhere(lora_run, copy, test_file, tmp_path):
    alone = shutil.copytree(copy / "artifact", tmp_path / "alone")
    for path in (copy, alone):
        assert torch.equal(scores(pet.load(path).predict(read_jsonl(test_file))), saved_scores(lora_run))


def test_a_backbone_that_has_moved_is_asked_for(command, run, model_folder, test_file, tmp_path):
    backbone = shutil.copytree(model_folder(), tmp_path / "backbone")
    finished = run(f"model={backbone}")
    moved = backbone.rename(tmp_path / "moved")
    message = command("predict", finished.path, test_file, status=2)
    assert f"needs its backbone, {backbone}" in message
    assert "--model" in message
    predictions = command("predict", finished.path, test_file, "--model", moved)
    assert predictions == (finished.path / "predictions" / "test.jsonl").read_text()


def test_a_backbone_that_differs_in_one_value_or_in_its_words_is_refused(lora_run, model_folder, tmp_path):
    other = shutil.copytree(model_folder(), tmp_path / "weights")
    tensors = load_file(other / "model.safetensors")
    tensors["encoder.layer.1.output.dense.weight"][3, 4] += 0.01
    save_file(tensors, other / "model.safetensors", metadata={"format": "pt"})
    with pytest.raises(pet.UserError, match="is a different one: the fingerprint of its weights"):
        pet.load(lora_run, model=other)

    words = shutil.copytree(model_folder(), tmp_path / "words") / "tokenizer.json"
    words.write_text(words.read_text().replace('"w7"', '"seven"'))
    with pytest.raises(pet.UserError, match="the fingerprint of its tokenizer"):
        pet.load(lora_run, model=words.parent)


@pytest.mark.parametrize(
    ("file", "damage", "expected"),
    [
        ("delta.safetensors", lambda data: data[:-1] + bytes([data[-1] ^ 1]), "does not match its checksum"),
        ("head.safetensors", lambda data: data[:100], "head.safetensors does not match its checksum"),
        ("head.safetensors", None, "head.safetensors is missing"),
        ("artifact.json", lambda data: data[:50], "not valid JSON"),
        ("artifact.json", lambda data: b"[1]", "is damaged"),
        ("artifact.json", lambda data: data.replace(b'"max_length"', b'"length"'), "is damaged"),
        ("artifact.json", lambda data: data.replace(b'"r": 8', b'"r": 4'), "does not fit the model"),
        ("artifact.json", lambda data: data.replace(b'"format": 2', b'"format": 3'), "newer.*Upgrade pet"),
    ],
)
def test_a_damaged_or_newer_artifact_is_refused_with_the_reason(copy, file, damage, expected):
    path = copy / "artifact" / file
    path.write_bytes(damage(path.read_bytes())) if damage else path.unlink()
    with pytest.raises(pet.UserError, match=expected):
        pet.load(copy)


def test_a_sparse_index_outside_its_tensor_is_refused(run):
    finished = run("peft=random", "train.epochs=0")
    path = finished.path / "artifact" / "delta.safetensors"
    delta = load_file(path)
    delta["bert.encoder.layer.0.output.dense.weight.indices"][-1] = 32 * 48
    save_file(delta, path)
    edit_manifest(
        finished.path, lambda manifest: manifest["files"].update({path.name: file_fingerprint(path)})
    )
    with pytest.raises(pet.UserError, match=r"indices of bert.encoder.layer.0.output.dense.weight"):
        pet.load(finished)


@pytest.mark.parametrize("part", ["method", "task"])
def test_a_run_imports_no_class_that_the_user_has_not_allowed(copy, tmp_path, monkeypatch, part):
    (tmp_path / "planted.py").write_text("raise SystemExit('imported')")
    monkeypatch.syspath_prepend(tmp_path)
    edit_manifest(copy, lambda manifest: manifest[part].update(_target_="planted.Class"))
    with pytest.raises(pet.UserError, match=r"planted\.Class, which is not pet's own.*--config-dir"):
        pet.load(copy)


def test_a_runs_config_is_never_resolved(command, copy, data_folder, monkeypatch):
    monkeypatch.setenv("PLACE", str(data_folder))
    config = copy / "config.yaml"
    config.write_text(config.read_text().replace(str(data_folder), "${oc.env:PLACE}"))
    assert "--data-dir" in command("evaluate", copy, status=2)
