import pytest
import torch
from torch import nn
from transformers.activations import GELUActivation

from pet.models.fast import fused, sublayers
from tests.samples import QUERY_AND_VALUE, model_of


@pytest.fixture
def parts():
    if fused.kernels() is None:
        pytest.skip("needs a C compiler")
    torch.manual_seed(0)
    modules = [nn.Linear(32, 32), nn.Linear(32, 48), GELUActivation(), nn.Linear(48, 32), nn.Dropout(0.3)]
    parts = nn.ModuleList([*modules, nn.LayerNorm(32)])
    for parameter in parts.parameters():
        nn.init.normal_(parameter, std=0.5)
    return parts.requires_grad_(False)


def both_halves(parts, inputs):
    dense, first, activation, last, dropout, norm = parts
    torch.manual_seed(1)
    hidden = sublayers.attention_output(*inputs, dense, dropout, norm)
    return sublayers.feed_forward(hidden, first, activation, last, dropout, norm)


def with_gradient(output, inputs):
    return output, torch.autograd.grad(output.square().sum(), inputs, retain_graph=True)


def is_one_operation(output):
    return "Sublayer" in output.grad_fn.name()


def test_frozen_they_are_the_plain_layers(parts):
    dense, first, activation, last, _, norm = parts.eval()
    inputs = torch.randn(2, 9, 32, requires_grad=True)
    hidden = norm(inputs[0] + dense(inputs[1]))
    plain, fast = norm(hidden + last(activation(first(hidden)))), both_halves(parts, inputs)
    assert is_one_operation(fast)
    for _ in range(2):  # The backward pass writes over nothing that it has saved.
        torch.testing.assert_close(
            with_gradient(fast, inputs), with_gradient(plain, inputs), atol=1e-4, rtol=1e-4
        )
    with torch.no_grad():
        assert torch.equal(both_halves(parts, inputs), fast)


def test_they_drop_the_values_that_trainable_layers_would(parts):
    inputs = torch.randn(2, 9, 32, requires_grad=True)
    frozen = both_halves(parts, inputs)
    trainable = both_halves(parts.requires_grad_(True), inputs)
    assert (is_one_operation(frozen), is_one_operation(trainable)) == (True, False)
    torch.testing.assert_close(
        with_gradient(frozen, inputs), with_gradient(trainable, inputs), atol=1e-4, rtol=1e-4
    )
    assert not torch.allclose(frozen, both_halves(parts.eval(), inputs), atol=0.1)


@pytest.mark.parametrize("number", range(6))
def test_a_hook_on_any_part_is_called(parts, number):
    calls = []
    parts[number].register_forward_hook(lambda *_: calls.append(1))
    both_halves(parts, torch.randn(2, 9, 32))
    assert len(calls) == (2 if number >= 4 else 1)


@pytest.mark.parametrize("number", range(8))
def test_any_one_parameter_that_trains_gets_its_gradient(parts, number):
    inputs, parameters = torch.randn(2, 9, 32), list(parts.parameters())
    parameters[number].requires_grad_()
    [alone] = torch.autograd.grad(both_halves(parts, inputs).exp().sum(), parameters[number])
    together = torch.autograd.grad(both_halves(parts.requires_grad_(), inputs).exp().sum(), parameters)
    torch.testing.assert_close(alone, together[number], atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize("architecture", ["bert", "roberta", "distilbert"])
def test_under_lora_every_block_takes_the_fast_path(parts, job, model_folder, architecture, monkeypatch):
    prepared, model = model_of(*job, f"model={model_folder(architecture)}", QUERY_AND_VALUE)
    calls, call = [], fused.Kernels.call
    monkeypatch.setattr(
        fused.Kernels, "call", lambda *arguments: calls.append(arguments[1]) or call(*arguments)
    )
    monkeypatch.delattr(fused, "add_norm")
    model.train()(prepared.examples["train"].batch(range(4), torch.device("cpu")))
    assert calls == ["attend", "add_norm", "gelu", "add_norm"] * 2
