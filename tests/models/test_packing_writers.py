"""Encoder-decoders and a decoder's shared start on the padding-free path, against transformers' own pass."""

import pytest
import torch

from pet.data.batches import Batch
from pet.models import attention
from pet.models.fast import fused
from tests.samples import logits_of, model_of, quickly
from tests.texts import DECODERS, greedy_tokens

CPU = torch.device("cpu")
RELATIVES = ["t5", "bart", "mt5", "mbart", "marian"]


def trained_a_little(job, *keys):
    prepared, model = model_of(*job, *keys)
    trained = [*prepared.plan.method.parameters(model).values()]
    model.train().train_only(trained)
    with torch.no_grad():
        for parameter in trained:
            parameter += 0.05 * torch.randn_like(parameter)
    return prepared.examples["train"], model, trained


def assert_packed_is_padded(model, batch, trained):
    results = []
    for packed in (True, False):
        logits = logits_of(model, batch, packed)
        loss = torch.nn.functional.cross_entropy(logits, batch.ids[batch.target_places])
        results.append([logits, *torch.autograd.grad(loss, trained, materialize_grads=True)])
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("architecture", quickly(RELATIVES, ["t5", "bart", "mbart"]))
@pytest.mark.parametrize("method", quickly(["lora", "full", "prompt", "reft", "adapter"], ["lora", "full"]))
def test_an_encoder_decoder_gives_the_logits_and_gradients_of_padded(
    job, writing, architecture, method, monkeypatch
):
    train, model, trained = trained_a_little(job, *writing(architecture), f"peft={method}", "model.dropout=0")
    batch = train.batch(range(8), CPU)
    assert model.passes.packed
    assert min(len({*batch.lengths[side::2]}) for side in (0, 1)) > 2
    assert_packed_is_padded(model, batch, trained)
    monkeypatch.setattr(fused, "kernels", lambda: None)
    monkeypatch.setattr(attention, "attend_row_by_row", attention.attend_at_once)
    assert_packed_is_padded(model, batch, trained)


def test_an_autoencoders_decoder_sees_the_first_state_alone(job, writing):
    keys = "task.kind=autoencoder", "task.prompt=null", "task.noise=0", "model.dropout=0"
    train, model, trained = trained_a_little(job, *writing("bart"), *keys)
    assert model.passes.packed
    assert_packed_is_padded(model, train.batch(range(8), CPU), trained)


@pytest.mark.parametrize("architecture", quickly(RELATIVES, ["t5", "bart"]))
@torch.no_grad()
def test_an_encoder_decoders_dropout_has_the_padded_paths_distribution(job, writing, architecture):
    train, model, _ = trained_a_little(job, *writing(architecture), "model.dropout=0.3")
    torch.manual_seed(0)
    batch = train.batch([0] * 2000, CPU)
    packed, padded = (logits_of(model, batch, each).unflatten(0, (2000, -1)) for each in (True, False))
    assert float(packed.std(0).mean()) == pytest.approx(float(padded.std(0).mean()), rel=0.01)
    assert ((packed.mean(0) - padded.mean(0)).abs() <= 0.2 * padded.std(0)).all()


def test_a_model_that_drops_layers_runs_padded(job, writing):
    _, model = model_of(*job, *writing("bart"), "+model.config.decoder_layerdrop=0.1")
    assert (model.passes.packed, model.passes.why_not_packed()) == (
        False,
        "this model drops layers at random",
    )


def starting_alike():
    """Three rows with five tokens in common. In the last, the answer begins among those."""
    rows = [[0, 5, 6, 7, 8, *end] for end in ([9, 10, 11], [12, 4, 4, 9, 2], [4])]
    flags = torch.tensor(
        [place >= start for row, start in zip(rows, (6, 7, 4), strict=True) for place in range(len(row))]
    )
    per_token = {
        "input_ids": torch.tensor([token for row in rows for token in row]),
        "is_target": flags.long(),
        "is_answer": flags.long(),
    }
    return Batch(per_token, [8, 10, 6], [1, 1, 1], targets=[2, 3, 2])


def tokens_computed(model, batch, monkeypatch):
    counts, project = [], model.architecture.project
    monkeypatch.setattr(
        model.passes.packed_pass, "_project", lambda *a: counts.append(len(a[1])) or project(*a)
    )
    model(batch)
    return counts[0]


@pytest.mark.parametrize("architecture", quickly(DECODERS, ["llama", "gpt2", "mistral"]))
@pytest.mark.parametrize("method", quickly(["full", "prompt"], ["full"]))
def test_a_shared_start_is_computed_once_and_changes_nothing(job, writing, architecture, method, monkeypatch):
    if architecture == "qwen2" and method != "full":
        pytest.skip("its test model has random weights, which only full trains")
    own = ["model.pretrained=false", "model.bpe=300"] if architecture == "qwen2" else []
    _, model, trained = trained_a_little(
        job, *writing(architecture), *own, f"peft={method}", "model.dropout=0"
    )
    batch = starting_alike()
    assert tokens_computed(model, batch, monkeypatch) == 24 - 2 * 5 + model.passes.prompt_length
    assert_packed_is_padded(model, batch, trained)
    with torch.no_grad():
        alone = [greedy_tokens(model.eval(), [row], 5)[0] for row in batch.split([1, 1, 1])]
        assert greedy_tokens(model, [batch], 5) == alone


@pytest.mark.parametrize("key", ["model.dropout=0.1", "peft.dropout=0.1"])
def test_rows_under_dropout_share_nothing(job, writing, key, monkeypatch):
    _, model, _ = trained_a_little(job, *writing("llama"), key)
    assert [tokens_computed(model.train(mode), starting_alike(), monkeypatch) for mode in (True, False)] == [
        24,
        14,
    ]


def test_a_hook_sees_every_token(job, writing):
    _, model, _ = trained_a_little(job, *writing("llama"), "model.dropout=0")
    seen, layer = [], model.network.get_submodule(model.find_layers(["key"])[-1])
    layer.register_forward_hook(lambda *each: seen.append(len(each[2])))
    model(starting_alike())
    assert seen == [24]
