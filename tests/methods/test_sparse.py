import gc

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn.functional import cross_entropy
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from pet.methods.sparse.choice import highest, highest_overall, quotas
from pet.methods.sparse.difference import SparseDelta
from pet.models.substitution import places_of
from pet.training.loop import Trainer
from tests.samples import logits_of, model_of

CPU = torch.device("cpu")


def sparse_model(job, *settings):
    prepared, model = model_of(*job, "peft=random", "peft.embeddings=true", "model.dropout=0", *settings)
    [phase] = prepared.plan.method.phases(model, 1, 1)
    for values in phase.parameters.values():
        values.detach().normal_(std=0.1)
    return model, prepared.plan.method, prepared.examples["train"].batch(range(8), CPU)


@pytest.mark.parametrize("architecture", ["bert", "roberta", "modernbert", "gpt2", "albert", "deberta-v2"])
def test_the_loss_and_the_k_gradients_are_those_of_the_dense_model(job, model_folder, architecture):
    """GPT-2 holds its weights transposed, ALBERT runs a layer twice, and DeBERTa reads a table directly."""
    changes = {"relative_attention": True, "pos_att_type": "c2p"} if architecture == "deberta-v2" else {}
    backbone = f"model={model_folder(architecture, **changes)}"
    model, method, batch = sparse_model(job, backbone, "peft.density=0.2")
    _, dense = model_of(*job, backbone, "peft=full", "model.dropout=0")
    delta, weights = method.delta(model), dense.backbone_parameters()
    for name, weight in weights.items():
        weight.detach().view(-1)[delta[f"{name}.indices"]] += delta[f"{name}.values"].detach()

    losses = [
        cross_entropy(logits, batch.per_row["labels"]) for logits in (model(batch), logits_of(dense, batch))
    ]
    torch.testing.assert_close(*losses)
    sum(losses).backward()
    for name, weight in weights.items():
        expected = weight.grad.view(-1)[delta[f"{name}.indices"]]
        torch.testing.assert_close(delta[f"{name}.values"].grad, expected, atol=2e-5, rtol=1e-4)


def test_tied_weights_share_one_difference():
    torch.manual_seed(0)
    network = nn.Sequential(nn.Embedding(7, 4, padding_idx=2), nn.Linear(4, 7, bias=False))
    network[1].weight = weight = network[0].weight
    indices, ids = torch.tensor([1, 5, 9, 10, 27]), torch.tensor([[0, 1, 2], [1, 1, 3]])
    [expected] = torch.autograd.grad(network(ids).square().sum(), weight)

    difference = SparseDelta(places_of(network, ["0.weight"])["0.weight"], indices)
    network(ids).square().sum().backward()
    torch.testing.assert_close(difference.values.grad, expected.take(indices))
    assert weight.grad is None


def test_a_step_creates_nothing_of_a_weights_size(job, model_folder):
    # Every matrix here is larger than any activation of the two rows.
    sizes = {"hidden_size": 128, "intermediate_size": 128, "max_position_embeddings": 128, "vocab_size": 128}
    model, _, _ = sparse_model(job, f"model={model_folder(**sizes)}", "peft.density=0.01")
    for parameter in model.head_parameters().values():
        parameter.requires_grad_(False)
    batch = model_of(*job)[0].examples["train"].batch(range(2), CPU)
    existing, created = {p.untyped_storage().data_ptr() for p in model.parameters()}, []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **(kwargs or {}))
            for tensor in tree_leaves(result):
                if (
                    isinstance(tensor, torch.Tensor)
                    and tensor.layout == torch.strided
                    and tensor.untyped_storage().data_ptr() not in existing
                ):
                    created.append(tensor.numel())
            return result

    with Watch():
        model(batch).sum().backward()
    assert 128 * 10 < max(created) < 128 * 128 / 2


@pytest.mark.parametrize("method", ["sam", "diff_pruning"])
def test_after_the_prelude_gradients_and_optimizer_state_have_size_k(run, method, monkeypatch):
    update, seen = Trainer._update, {}

    def dense_copies():
        return sum(isinstance(o, torch.Tensor) and o.shape == (48, 32) for o in gc.get_objects())

    def watched(trainer, state, step):
        gradients = sum(
            p.grad.numel() for p in trainer.model.backbone_parameters().values() if p.grad is not None
        )
        update(trainer, state, step)
        if step == 1:
            moments = sum(entry["exp_avg"].numel() for entry in state.optimizer.state.values())
            seen[state.phase.selectable] = (gradients, moments, dense_copies())

    monkeypatch.setattr(Trainer, "_update", watched)
    counts = run(f"peft={method}", "peft.density=0.05").result["parameters"]
    # The two that are left are the weights themselves, one in each layer.
    assert seen[True] == (counts["trainable"], counts["trainable"] + counts["head"], 2)
    assert seen[False][2] > 2


def test_weight_decay_pulls_toward_the_pretrained_values(job):
    model, method, batch = sparse_model(job, "peft.density=0.1")
    _, pretrained = model_of(*job, "peft=head", "model.dropout=0")
    assert not torch.allclose(model(batch), pretrained(batch), atol=1e-2)
    optimizer = torch.optim.AdamW(method.parameters(model).values(), lr=1, weight_decay=1)
    for values in method.parameters(model).values():
        values.grad = torch.zeros_like(values)
    optimizer.step()
    assert torch.equal(model(batch), pretrained(batch))


@given(st.lists(st.integers(1, 500), min_size=1, max_size=8), st.floats(0, 1))
def test_quotas_add_up_and_stay_in_proportion(sizes, share):
    k = round(share * sum(sizes))
    shares = quotas(dict(enumerate(sizes)), k)
    assert sum(shares.values()) == k
    assert all(
        abs(shares[n] - size * k / sum(sizes)) < 1 and shares[n] <= size for n, size in enumerate(sizes)
    )


@given(st.lists(st.integers(1, 30), min_size=1, max_size=6), st.floats(0, 1))
def test_the_global_ranking_is_that_of_all_scores_at_once(sizes, share):
    k, everything = round(share * sum(sizes)), torch.randperm(sum(sizes)).float()
    scores = dict(enumerate(everything.split(sizes)))
    chosen = highest_overall(((name, highest(score, k)) for name, score in scores.items()), k)
    assert sorted(float(scores[n][i]) for n in scores for i in chosen[n]) == list(
        range(sum(sizes) - k, sum(sizes))
    )


def test_the_dense_matmul_that_apples_gpu_takes_gives_the_sampled_ones_gradient(job, monkeypatch):
    model, method, batch = sparse_model(job, "peft.density=0.1")
    values = [*method.parameters(model).values()]
    sampled = torch.autograd.grad(model(batch).square().sum(), values)
    loss = model(batch).square().sum()
    monkeypatch.setattr(torch.Tensor, "is_mps", property(lambda _: True), raising=False)
    monkeypatch.delattr(torch.sparse, "sampled_addmm")
    torch.testing.assert_close(torch.autograd.grad(loss, values), sampled, atol=1e-5, rtol=1e-4)
