"""What every method must do, on two architectures."""

import json
import subprocess
import sys
from functools import cache
from types import SimpleNamespace
from unittest.mock import patch

import pytest
import torch

import pet
from pet.cli.main import main
from pet.training.loop import Trainer
from tests.samples import (
    METHODS,
    logits_of,
    losses,
    model_of,
    quick_job,
    quickly,
    read_jsonl,
    saved_scores,
    scores,
    weights,
)

ARCHITECTURES = ["bert", "distilbert"]
VIRTUAL = {"prompt", "prefix", "p_tuning"}
SPARSE = {"random", "magnitude", "sam", "child_tuning", "diff_pruning"}
LORAS = {"lora", "dora", "pissa", "olora", "eva", "lora_ga", "lora_plus", "lora_fa"}
ON_PEFT = {*LORAS, "adalora", "vera", "ia3", "oft", "miss", "other", *VIRTUAL}
MERGEABLE = {*METHODS} - {"adapter", "parallel_adapter", "compacter", "reft", *VIRTUAL}
CPU = torch.device("cpu")

# `make test` takes a method or two of each family.
QUICK = "full head bitfit lora pissa adalora ia3 prompt prefix adapter reft sam diff_pruning mixout".split()

every_method = pytest.mark.parametrize("method", quickly(METHODS, QUICK))
both_architectures = pytest.mark.parametrize("architecture", quickly(ARCHITECTURES, quick=["bert"]))


@pytest.fixture(scope="module")
def trained(model_folder, data_folder, tmp_path_factory):
    """Give a run, and its model and method as training left them."""

    @cache
    def train(method, architecture):
        seen, run = SimpleNamespace(), Trainer.run

        def watched_run(trainer, until):
            seen.model, seen.method = trainer.model, trainer.method
            seen.batch = trainer.train[0].batch(range(8), CPU)
            seen.before = {p: p.detach().clone() for p in trainer.model.parameters()}
            seen.first_logits = trainer.model.eval()(seen.batch).detach()
            return run(trainer, until)

        job = quick_job(model_folder(architecture), data_folder, tmp_path_factory.mktemp("runs"))
        settings = ["train.epochs=6", "train.select=last", "model.dropout=0", "optimizer.weight_decay=0.1"]
        # The head is so slow that the fall in the loss is the method's own.
        settings += [] if method == "head" else ["optimizer.head_lr=1e-6"]
        settings += ["peft.density=0.05"] if method in SPARSE else []
        with patch.object(Trainer, "run", watched_run):
            seen.run = pet.run(*job, f"peft={method}", *settings)
        return seen

    return train


@pytest.fixture(scope="module")
def test_file(data_folder):
    return data_folder / "rte" / "test.jsonl"


@pytest.mark.parametrize("method", quickly(sorted({*METHODS} - VIRTUAL), QUICK))
@both_architectures
def test_it_starts_as_the_pretrained_function(trained, method, architecture):
    pretrained = trained("head", architecture)
    torch.testing.assert_close(trained(method, architecture).first_logits, pretrained.first_logits)
    # A sparse method has its layers only from its first step. Diff pruning has trained by then.
    if method != "diff_pruning":
        assert losses(trained(method, architecture).run)[0] == pytest.approx(
            losses(pretrained.run)[0], abs=1e-5
        )


@every_method
@both_architectures
def test_it_lowers_the_loss(trained, method, architecture):
    curve = losses(trained(method, architecture).run)
    assert sum(curve[-6:]) < sum(curve[:6]) - 0.01


@every_method
@both_architectures
def test_it_changes_only_what_it_counts(trained, method, architecture):
    seen = trained(method, architecture)
    counts, delta = seen.run.result["parameters"], weights(seen.run, "delta")
    head = {*seen.model.head_parameters().values()}
    changed = {p: p != before for p, before in seen.before.items() if p not in head}
    claimed = {p: torch.zeros_like(mask) for p, mask in changed.items()}
    if method in SPARSE:
        for name in {key.rpartition(".")[0] for key in delta}:
            layer, _, leaf = name.rpartition(".")
            weight = seen.model.network.get_submodule(layer).parametrizations[leaf].original
            claimed[weight].view(-1)[delta[f"{name}.indices"].long()] = True
    else:
        for parameter in seen.method.parameters(seen.model).values():
            claimed[parameter][...] = True

    # These methods set the frozen copy of their start after the model is built.
    offsets = {p for name, p in seen.model.named_parameters() if ".offset." in name}
    assert not any((changed[p] & ~claimed[p]).any() for p in changed if p not in offsets)
    assert any(mask.any() for mask in changed.values()) == (method != "head")
    # AdaLoRA moves more parameters than are left at its final rank.
    assert (
        sum(int(mask.sum()) for mask in claimed.values())
        == counts["trained" if method == "adalora" else "trainable"]
    )
    values = [
        t
        for name, t in delta.items()
        if t.is_floating_point() and not name.endswith(("vera_A.default", "vera_B.default"))
    ]
    assert sum(tensor.numel() for tensor in values) == counts.get("shipped", counts["trainable"])
    assert sum(tensor.numel() for tensor in weights(seen.run, "head").values()) == counts["head"]


@every_method
@both_architectures
def test_packed_equals_padded(trained, method, architecture):
    seen = trained(method, architecture)
    model, batch = seen.model.eval(), seen.batch
    assert seen.run.result["packed"] == (method != "prefix")
    if method == "prefix":
        assert "Running padded" in (seen.run.path / "run.log").read_text()
        return
    parameters = [*seen.method.parameters(model).values(), *model.head_parameters().values()]

    def logits_and_gradients(packed):
        logits = logits_of(model, batch, packed)
        loss = torch.nn.functional.cross_entropy(logits, batch.per_row["labels"])
        return logits, torch.autograd.grad(loss, parameters)

    packed, padded = logits_and_gradients(packed=True), logits_and_gradients(packed=False)
    torch.testing.assert_close(packed, padded, atol=2e-5, rtol=1e-4)


@pytest.mark.parametrize("method", sorted(VIRTUAL))
@pytest.mark.parametrize("architecture", ["roberta", "distilbert", "modernbert", "gpt2", "llama"])
def test_with_virtual_tokens_a_row_does_not_depend_on_its_neighbours(job, model_folder, method, architecture):
    prepared, model = model_of(*job, f"model={model_folder(architecture)}", f"peft={method}")
    train = prepared.examples["train"]
    together = model.eval()(train.batch(range(5), CPU))
    alone = torch.cat([logits_of(model, train.batch([row], CPU)) for row in range(5)])
    torch.testing.assert_close(together, alone, atol=2e-5, rtol=1e-4)
    gradients = torch.autograd.grad(together.sum(), [*prepared.plan.method.parameters(model).values()])
    assert all(gradient.any() for gradient in gradients)


@every_method
@both_architectures
def test_merged_equals_unmerged(trained, test_file, method, architecture):
    run = trained(method, architecture).run
    loaded = pet.load(run)
    assert loaded.method.merges == (method in MERGEABLE)
    if method in MERGEABLE:
        loaded.method.merge(loaded.model)
        plain = trained("head", architecture).model
        assert {*loaded.model.state_dict()} == {*plain.state_dict()}
        torch.testing.assert_close(scores(loaded.predict(read_jsonl(test_file))), saved_scores(run))


@pytest.mark.parametrize(
    "method", quickly(METHODS, "full lora adalora prefix adapter sam diff_pruning".split())
)
def test_it_trains_in_mixed_precision_and_reloads_exactly(run, test_file, method):
    finished = run(f"peft={method}", "hardware.precision=bf16", "train.max_steps=3", "data.max_train_rows=16")
    assert all(t.dtype in (torch.float32, torch.int32) for t in weights(finished, "delta").values())
    again = pet.load(finished, device="cpu").predict(read_jsonl(test_file))
    assert again == read_jsonl(finished.path / "predictions" / "test.jsonl")


RELOAD = """
import json, sys
import pet
rows = [json.loads(line) for line in open(sys.argv[1])]
print(json.dumps([pet.load(run).predict(rows) for run in sys.argv[2:]]))
"""


@pytest.mark.thorough
def test_a_new_process_makes_the_same_predictions(trained, test_file):
    runs = [trained(method, architecture).run for method in METHODS for architecture in ARCHITECTURES]
    printed = subprocess.check_output([sys.executable, "-c", RELOAD, test_file, *(run.path for run in runs)])
    for run, predictions in zip(runs, json.loads(printed), strict=True):
        assert predictions == read_jsonl(run.path / "predictions" / "test.jsonl"), run.path.name


WITHOUT_PET = """
import json, sys
sys.modules["pet"] = None
from peft import AutoPeftModelForSequenceClassification
from transformers import AutoConfig, AutoTokenizer, pipeline
rows = [json.loads(line) for line in open(sys.argv[1])]
found = {}
for folder in sys.argv[2:]:
    if folder.endswith("merged"):
        pairs = [{"text": row["sentence1"], "text_pair": row["sentence2"]} for row in rows]
        answers = pipeline("text-classification", model=folder, device="cpu")(pairs, top_k=None)
        found[folder] = [{one["label"]: one["score"] for one in answer} for answer in answers]
    else:
        texts = ([row[column] for row in rows] for column in ("sentence1", "sentence2"))
        inputs = AutoTokenizer.from_pretrained(folder)(*texts, padding=True, return_tensors="pt")
        logits = AutoPeftModelForSequenceClassification.from_pretrained(folder)(**inputs).logits
        names = AutoConfig.from_pretrained(folder).id2label
        found[folder] = [{names[i]: p for i, p in enumerate(row)} for row in logits.softmax(-1).tolist()]
print(json.dumps(found))
"""


@pytest.mark.thorough
@both_architectures
def test_exports_give_the_runs_predictions_without_pet(
    trained, test_file, tmp_path, monkeypatch, capsys, architecture
):
    monkeypatch.chdir(tmp_path)  # peft finds an adapter's backbone from the folder in which the export ran.
    exports = {}
    for method in METHODS:
        run = trained(method, architecture).run
        # peft can't run a prefix on a model without a cache.
        adapter = method in ON_PEFT and (method, architecture) != ("prefix", "distilbert")
        for form, works in {"adapter": adapter, "merged": method in MERGEABLE}.items():
            folder = tmp_path / f"{method}-{architecture}-{form}"
            status = main(["export", str(run.path), str(folder), *(["--merge"] if form == "merged" else [])])
            message = capsys.readouterr().err
            assert (status, folder.exists()) == (0 if works else 2, works), (folder.name, message)
            if works:
                exports[str(folder)] = run
            else:
                assert "pet.load" in message
                assert ("Add --merge" in message) == (form == "adapter" and method in MERGEABLE)
    assert len(list(tmp_path.iterdir())) == len(exports)

    found = json.loads(subprocess.check_output([sys.executable, "-c", WITHOUT_PET, test_file, *exports]))
    for folder, run in exports.items():
        saved = read_jsonl(run.path / "predictions" / "test.jsonl")
        assert found[folder] == [pytest.approx(row["scores"], abs=2e-5) for row in saved], folder
