"""Attention on CUDA, against each row alone in fp32 on the host."""

import pytest
import torch

from experiments.counting import Counting
from pet.data.layout import Layout
from pet.models import flash
from pet.models.attention import Attention, attend, attend_row_by_row

CPU, CUDA = torch.device("cpu"), torch.device("cuda")
LENGTHS = [37, 1, 150, 8]


@pytest.fixture
def flash_attention():
    if not flash.applies(CUDA, torch.float16, 64, 0.1):
        pytest.skip("needs a card with flash attention")


def test_torch_has_the_operator_with_these_arguments():
    layout = Layout(LENGTHS, torch.device("meta"))
    heads = torch.empty(sum(LENGTHS), 2, 64, dtype=torch.float16, device="meta")
    assert flash.attention(heads, heads, heads, (layout, layout), 0.1, 4, True, 0.5).shape == heads.shape


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("how", "key_heads", "size", "first_only"),
    [
        (Attention(), 4, 64, False),
        (Attention(), 4, 32, True),
        (Attention(window=5), 4, 64, False),
        (Attention(causal=True), 2, 128, False),
        (Attention(causal=True, window=5, scale=0.05), 1, 256, False),
        (Attention(causal=True, cap=2.0), 2, 64, False),
        (Attention(bias=torch.randn(4, 150, 150, generator=torch.Generator().manual_seed(0))), 4, 64, True),
    ],
)
def test_it_gives_the_values_and_gradients_of_each_row_alone(how, key_heads, size, first_only):
    torch.manual_seed(0)
    shapes = [(len(LENGTHS) if first_only else sum(LENGTHS), 4), *[(sum(LENGTHS), key_heads)] * 2]
    inputs = [torch.randn(*shape, size).half() for shape in shapes]
    direction = torch.randn(shapes[0][0], 4 * size)

    def found(device, dtype):
        keys, heads = Layout(LENGTHS, device), [each.to(device, dtype).requires_grad_() for each in inputs]
        there = how._replace(bias=None if how.bias is None else how.bias.to(device))
        queries = keys.first_tokens.layout if first_only else keys
        if device == CUDA:
            out = attend(*heads, queries, keys, there)
        else:
            repeated = (each.repeat_interleave(4 // key_heads, 1) for each in heads[1:])
            out = attend_row_by_row(heads[0], *repeated, queries, keys, there).flatten(1)
        return [each.float().cpu() for each in (out, *torch.autograd.grad(out, heads, direction.to(out)))]

    torch.testing.assert_close(found(CUDA, torch.float16), found(CPU, torch.float32), atol=2e-2, rtol=2e-2)


@pytest.mark.gpu
def test_with_dropout_it_pads_nothing_and_its_backward_pass_has_the_same_mask(flash_attention):
    """With equal scores and one-hot values, the output is the mask itself."""
    layout, counting = Layout([64, 64, 64], CUDA), Counting()
    value = torch.eye(64).repeat(3, 1)[:, None].to(CUDA, torch.float16).requires_grad_()
    zeros = torch.zeros_like(value)
    assert layout.bounds.tolist() == [0, 64, 128, 192]
    with counting:
        out = attend(zeros, zeros, value, layout, layout, Attention(dropout=0.25))
    assert max(counting.counts.values()) < 6
    mask = out.detach().float().cpu().unflatten(0, (3, 64))
    assert float((mask == 0).float().mean()) == pytest.approx(0.25, abs=0.02)
    [gradient] = torch.autograd.grad(out, value, value.detach()[:, 0])
    torch.testing.assert_close(gradient.float().cpu().view(3, 64, 64), mask.mT, atol=1e-4, rtol=1e-2)
