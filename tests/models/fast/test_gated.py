"""A block like Llama's, against transformers' own modules."""

import weakref

import pytest
import torch
from torch.utils.checkpoint import checkpoint
from transformers import LlamaConfig
from transformers.models.llama.modeling_llama import LlamaMLP, LlamaRMSNorm

from pet.models.fast import fused, gated


@pytest.fixture
def parts():
    if fused.kernels() is None:
        pytest.skip("needs a C compiler")
    torch.manual_seed(0)
    config = LlamaConfig(hidden_size=32, intermediate_size=48, num_attention_heads=2)
    parts = torch.nn.ModuleList([LlamaRMSNorm(32, eps=0.1), LlamaMLP(config)])
    for parameter in parts.parameters():
        torch.nn.init.normal_(parameter)
    return parts


def test_outputs_and_gradients_are_the_plain_modules(parts):
    (norm, mlp), hidden = parts, torch.randn(9, 32, requires_grad=True)
    assert gated.suits(mlp, hidden)
    outputs = gated.feed_forward(norm, mlp, hidden), mlp(norm(hidden))
    results = [
        (each, torch.autograd.grad(each.sin().sum(), [hidden, *parts.parameters()])) for each in outputs
    ]
    for fast, plain in zip((results[0][0], *results[0][1]), (results[1][0], *results[1][1]), strict=True):
        assert (fast - plain).abs().max() < 1e-3 * plain.abs().max()


def test_the_layers_inputs_are_not_kept(parts):
    (norm, mlp), inputs = parts, []
    for layer in (mlp.gate_proj, mlp.down_proj):
        layer.register_forward_pre_hook(
            lambda _, given: inputs.append(weakref.ref(given[0].untyped_storage()))
        )
    outputs = [gated.feed_forward(norm, mlp, torch.randn(9, 32)), mlp(norm(torch.randn(9, 32)))]
    assert all(each.requires_grad for each in outputs)
    assert [each() is not None for each in inputs] == [False, False, True, True]


def test_activation_checkpointing_keeps_nothing_either(parts):
    (norm, mlp), outputs = parts, []
    mlp.gate_proj.register_forward_hook(lambda *seen: outputs.append(weakref.ref(seen[2].untyped_storage())))
    output = checkpoint(gated.feed_forward, norm, mlp, torch.randn(9, 32), use_reentrant=False)
    assert (output.requires_grad, outputs[0]()) == (True, None)


def test_a_change_in_place_is_followed_or_refused_as_by_autograd(parts):
    (norm, mlp), hidden = parts.eval(), torch.randn(9, 32)
    doubled = gated.after_norm(norm, hidden, lambda normed: mlp.up_proj(normed.mul_(2)))
    pair = [
        torch.autograd.grad(y.sum(), mlp.up_proj.weight) for y in (doubled, mlp.up_proj(2 * norm(hidden)))
    ]
    torch.testing.assert_close(*pair, atol=1e-4, rtol=1e-4)
    with pytest.raises(RuntimeError, match="in-place"):
        gated.after_norm(norm, hidden, lambda normed: normed.exp().add_(1)).sum().backward()


def test_a_module_with_a_hook_is_called(parts):
    (norm, mlp), hidden, calls = parts, torch.randn(9, 32), []
    for module in parts:
        module.register_forward_hook(lambda module, *_: calls.append(module))
    gated.after_norm(norm, hidden, mlp.up_proj)
    assert (calls, gated.suits(mlp, hidden)) == ([norm], False)
