"""The kernels against torch's plain operations, built for each set of instructions that runs here."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from transformers.activations import GELUActivation

from pet.data.layout import Layout
from pet.models.attention import Attention, attend_row_by_row
from pet.models.fast import fused, gated, gemm, native
from pet.models.fast.cross_entropy import summed_cross_entropy

CPU = torch.device("cpu")
SETS = ["DEFAULT", *reversed(native.INSTRUCTIONS)]


@pytest.fixture(scope="module", params=SETS, autouse=True)
def instructions(request):
    capability = torch.backends.cpu.get_cpu_capability()
    if (
        native.kernels() is None
        or request.param not in SETS[: SETS.index(capability) + 1 if capability in SETS else 1]
    ):
        pytest.skip("needs a C compiler, and a processor with these instructions")
    built = native.built(native.INSTRUCTIONS.get(request.param, []))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fused, "kernels", lambda: built)
        yield


def assert_same(fast, plain, inputs):
    """Outputs and gradients, where the plain function computes in float64."""
    results = []
    for function, kind in ((fast, torch.float32), (plain, torch.float64)):
        leaves = [tensor.detach().to(kind).requires_grad_() for tensor in inputs]
        torch.manual_seed(1)
        output = function(*leaves)
        grad = torch.randn(output.shape, generator=torch.Generator().manual_seed(2)).to(kind)
        results.append([output, *torch.autograd.grad(output, leaves, grad)])
    assert type(results[0][0].grad_fn).__module__ != "builtins", "the kernel did not run"
    torch.testing.assert_close(*results, atol=2e-5, rtol=1e-5, check_dtype=False)


@settings(max_examples=25)
@given(
    lengths=st.lists(st.integers(1, 70), min_size=1, max_size=4),
    size=st.sampled_from([16, 32, 48]),
    first_only=st.booleans(),
    window=st.none() | st.integers(0, 20),
)
def test_attention(lengths, size, first_only, window):
    keys = Layout(lengths, CPU)
    queries = keys.first_tokens.layout if first_only else keys
    torch.manual_seed(0)
    inputs = [torch.randn(sum(layout.lengths), 3, size) for layout in (queries, keys, keys)]
    assert_same(
        lambda *x: fused.attention(*x, queries, keys, 0.0, window),
        lambda *x: attend_row_by_row(*x, queries, keys, Attention(window=window)),
        inputs,
    )


@settings(max_examples=25)
@given(
    lengths=st.lists(st.integers(1, 70), min_size=1, max_size=4),
    group=st.integers(1, 3),
    window=st.none() | st.integers(0, 20),
)
def test_causal_attention_with_shared_keys(lengths, group, window):
    layout, how = Layout(lengths, CPU), Attention(causal=True, window=window, scale=0.3)
    torch.manual_seed(0)

    def plain(query, *shared):
        return attend_row_by_row(query, *(x.repeat_interleave(group, 1) for x in shared), layout, layout, how)

    inputs = [torch.randn(sum(lengths), heads, 16) for heads in (2 * group, 2, 2)]
    assert_same(lambda *x: fused.attention(*x, layout, layout, 0.0, window, True, 0.3), plain, inputs)


@settings(max_examples=15)
@given(lengths=st.lists(st.integers(1, 40), min_size=1, max_size=3), causal=st.booleans())
def test_attention_with_a_bias(lengths, causal):
    torch.manual_seed(0)
    layout, bias = Layout(lengths, CPU), torch.randn(3, max(lengths), max(lengths))
    assert_same(
        lambda *x: fused.attention(*x, layout, layout, 0.0, None, causal, None, bias),
        lambda *x: attend_row_by_row(*x, layout, layout, Attention(causal=causal, bias=bias)),
        torch.randn(3, sum(lengths), 3, 16),
    )


def test_cross_attention():
    torch.manual_seed(0)
    queries, keys = Layout([30, 2, 9], CPU), Layout([1, 21, 9], CPU)
    assert_same(
        lambda *x: fused.attention(*x, queries, keys, 0.0, None),
        lambda *x: attend_row_by_row(*x, queries, keys, Attention()),
        [torch.randn(tokens, 2, 16) for tokens in (41, 31, 31)],
    )


@settings(max_examples=40)
@given(
    tokens=st.integers(1, 20) | st.just(1030),
    sides=st.tuples(*[st.integers(1, 140) | st.sampled_from([768, 790])] * 2),
    rank=st.integers(1, 20),
    bias=st.booleans(),
    threads=st.integers(1, 3),
)
def test_a_layer_with_lora(tokens, sides, rank, bias, threads):
    torch.manual_seed(0)
    layer, before = torch.nn.Linear(*sides, bias).requires_grad_(False), torch.get_num_threads()

    def plain(inputs, down, up):
        frozen = inputs @ layer.weight.double().T + (layer.bias if bias else 0)
        return frozen + 0.5 * inputs @ down.T @ up.T

    inputs = (
        torch.randn(tokens, sides[0]),
        torch.randn(rank, sides[0]) / 300,
        torch.randn(sides[1], rank) / 300,
    )
    torch.set_num_threads(threads)
    try:
        assert_same(lambda *x: gemm.LowRankLinear.apply(*x, layer, 0.5, fused.kernels()), plain, inputs)
    finally:
        torch.set_num_threads(before)


def test_a_tokens_product_owes_no_bit_to_the_other_tokens():
    torch.manual_seed(0)
    inputs, weight = torch.randn(50, 800), torch.randn(800, 70)
    together, alone = (gemm.gemm(fused.kernels(), each, weight) for each in (inputs, inputs[17:18]))
    assert torch.equal(together[17:18], alone)


@pytest.mark.parametrize(("words", "smoothing"), [(5, 0.0), (64, 0.2), (50_265, 0.0), (2_049, 0.1)])
def test_cross_entropy(words, smoothing):
    torch.manual_seed(0)
    labels, plain = torch.randint(words, [7]), torch.nn.functional.cross_entropy
    assert_same(
        lambda logits: summed_cross_entropy(logits, labels, smoothing),
        lambda logits: plain(logits, labels, reduction="sum", label_smoothing=smoothing),
        [100 + 5 * torch.randn(7, words)],
    )


def test_rotation():
    torch.manual_seed(0)
    cos, sin = torch.randn(2, 7, 1, 64)
    assert_same(
        lambda x: gated.rotated(x, cos, sin),
        lambda x: x * cos + x.roll(32, -1) * sin,
        [torch.randn(7, 3, 64)],
    )


def test_dropout_and_residual():
    torch.manual_seed(1)
    mask = fused.dropout(torch.ones(7, 80), 0.3)
    assert_same(lambda x, y: fused.dropout(x, 0.3, y), lambda x, y: x * mask + y, torch.randn(2, 7, 80))


def attention_masks(rows, length, heads, p):
    """[rows, heads, queries, keys]. With equal scores and one-hot values, the output is the mask itself."""
    layout, values = (
        Layout([length] * rows, CPU),
        torch.eye(length, 48).repeat(rows, 1)[:, None].repeat(1, heads, 1),
    )
    output = fused.attention(0 * values, 0 * values, values, layout, layout, p, None)
    return length * output[..., :length].unflatten(0, (rows, length)).transpose(1, 2)


@pytest.mark.parametrize("causal", [False, True])
def test_attention_under_dropout(causal):
    torch.manual_seed(1)
    mask, layout = attention_masks(2, 37, 3, 0.3), Layout([37, 37], CPU)

    def plain(*inputs):
        q, k, v = (tensor.unflatten(0, (2, 37)).transpose(1, 2) for tensor in inputs)
        scores = q @ k.mT / 4 + (torch.full([37, 37], -torch.inf).triu(1) if causal else 0)
        return ((scores.softmax(-1) * mask) @ v).transpose(1, 2).flatten(0, 1)

    inputs = torch.randn(3, 74, 3, 16)
    assert_same(lambda *x: fused.attention(*x, layout, layout, 0.3, None, causal), plain, inputs)


def norm_mask(tokens, width, p):
    """The gradient of the update is that of the residual, times the mask."""
    inputs = torch.randn(2, tokens, width, generator=torch.Generator().manual_seed(3)).requires_grad_()
    output = fused.add_norm(*inputs, torch.nn.Dropout(p), torch.nn.LayerNorm(width))
    [grad] = torch.autograd.grad(output.exp().sum(), inputs)
    return (grad[1] / grad[0]).nan_to_num(1 / (1 - p))


@pytest.mark.parametrize("p", [0.0, 0.3])
def test_dropout_residual_and_norm(p):
    torch.manual_seed(1)
    with torch.random.fork_rng():
        mask = norm_mask(7, 80, p)

    def fast(residual, update, weight, bias):
        norm = torch.nn.LayerNorm(80, eps=0.01)
        del norm.weight, norm.bias
        norm.weight, norm.bias = weight, bias
        return fused.add_norm(residual, update, torch.nn.Dropout(p), norm)

    def plain(residual, update, weight, bias):
        return torch.nn.functional.layer_norm(residual + update * mask, [80], weight, bias, 0.01)

    assert_same(fast, plain, [*(3 + torch.randn(2, 7, 80)), *torch.randn(2, 80)])


def test_rms_norm():
    def fast(hidden, weight):
        return gated._RmsNorm.apply(hidden, weight, 0.01, fused.kernels())

    def plain(hidden, weight):
        return torch.nn.functional.rms_norm(hidden, [80], weight, 0.01)

    torch.manual_seed(0)
    assert_same(fast, plain, [1 + torch.randn(7, 80), torch.randn(80)])


def test_swiglu():
    torch.manual_seed(0)
    inputs = torch.linspace(-90, 90, 4096).view(-1, 16), torch.randn(256, 16)
    assert_same(
        lambda *x: gated._SwiGlu.apply(*x, fused.kernels()),
        lambda gate, up: torch.nn.functional.silu(gate) * up,
        inputs,
    )


def test_gelu():
    values = torch.cat([torch.linspace(-12, 12, 4092), torch.tensor([0.0, -1e30, 1e30, 1e-30])]).view(-1, 16)
    assert_same(lambda x: fused.activate(GELUActivation(), x), torch.nn.functional.gelu, [values])
    errors = fused.activate(GELUActivation(), values)[:-1] - torch.nn.functional.gelu(values.double())[:-1]
    assert errors.abs().max() < 1e-6


@pytest.mark.parametrize("p", [0.1, 0.5])
@pytest.mark.parametrize(
    "draw",
    [
        lambda p: attention_masks(8, 48, 4, p),
        lambda p: norm_mask(192, 384, p),
        lambda p: fused.dropout(torch.ones(192, 384), p),
    ],
)
def test_each_value_is_dropped_with_probability_p_and_by_itself(draw, p):
    torch.manual_seed(0)
    masks = torch.stack([draw(p) for _ in range(8)])
    torch.testing.assert_close(masks[masks != 0], torch.full_like(masks[masks != 0], 1 / (1 - p)))
    dropped = (masks == 0).double()
    assert stats.binomtest(int(dropped.sum()), dropped.numel(), p).pvalue > 1e-4
    centred = (dropped - p) / (p * (1 - p)) ** 0.5
    for axis, length in enumerate(masks.shape):
        for lag in {1, 2, min(16, length - 1)}:
            pairs = centred.narrow(axis, 0, length - lag) * centred.narrow(axis, lag, length - lag)
            assert pairs.mean().abs() < 4 / pairs.numel() ** 0.5, (axis, lag)
        # Dependence at any lag would spread the sums along this axis more or less than chance does.
        sums = centred.sum(axis).flatten() / length**0.5
        assert sums.var() == pytest.approx(1, abs=5 * (4 / len(sums)) ** 0.5), axis


def test_the_number_of_threads_changes_no_bit():
    layout, results, threads = Layout([40, 3, 21], CPU), [], torch.get_num_threads()
    for count in (1, 3):
        torch.set_num_threads(count)
        torch.manual_seed(0)
        inputs = torch.randn(3, 64, 4, 16, requires_grad=True)
        context = fused.attention(*inputs, layout, layout, 0.1, None).flatten(1)
        output = fused.add_norm(context, context.exp(), torch.nn.Dropout(0.1), torch.nn.LayerNorm(64))
        results.append([output, *torch.autograd.grad(output.exp().sum(), inputs)])
    torch.set_num_threads(threads)
    torch.testing.assert_close(*results, atol=0, rtol=0)


def test_a_nan_is_passed_on_and_stays_in_its_row():
    layout, inputs = Layout([3, 2], CPU), torch.randn(3, 5, 1, 16)
    inputs[1, 0, 0, 0] = torch.nan
    context = fused.attention(*inputs, layout, layout, 0.0, None).flatten(1)
    output = fused.activate(GELUActivation(), fused.add_norm(context, context, None, torch.nn.LayerNorm(16)))
    assert output.isnan().all(1).tolist() == [True] * 3 + [False] * 2


def test_what_does_not_suit_a_kernel_goes_the_plain_way():
    layout, inputs, calls = Layout([4], CPU), torch.randn(4, 16), []
    assert fused.attention(*torch.randn(3, 4, 2, 26), layout, layout, 0.0, None) is None
    assert fused.attention(*torch.randn(3, 4, 2, 16).bfloat16(), layout, layout, 0.0, None) is None
    norm, activation = torch.nn.LayerNorm(16), GELUActivation()
    for module in (norm, activation):
        module.register_forward_hook(lambda module, *_: calls.append(module))
    fused.activate(activation, fused.add_norm(inputs, inputs, None, norm))
    assert calls == [norm, activation]
    bare = torch.nn.LayerNorm(16, bias=False)
    torch.testing.assert_close(fused.add_norm(inputs, inputs, None, bare), bare(2 * inputs))
