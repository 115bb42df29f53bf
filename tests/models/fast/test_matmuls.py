"""oneDNN, pet's own matmul and prepacked weights against the plain layer."""

import shutil
from dataclasses import dataclass
from functools import partial

import pytest
import torch
from safetensors.torch import load_file, save_file

import pet
from pet.methods.lora import LoRA
from pet.models.fast import gemm, matmuls
from tests.samples import losses, model_of, quickly

thorough = partial(pytest.param, marks=pytest.mark.thorough)
needs_mkl = pytest.mark.skipif(not hasattr(torch.ops.mkl, "_mkl_linear"), reason="needs torch with MKL")
needs_onednn = pytest.mark.skipif(not hasattr(torch.ops.mkldnn, "_linear_pointwise"), reason="needs oneDNN")


@pytest.fixture(autouse=True)
def on_intel(monkeypatch):
    monkeypatch.setattr(matmuls, "_processor_is", "GenuineIntel".__eq__)


def count_calls(monkeypatch, kind):
    calls, forward = [], kind.forward
    monkeypatch.setattr(kind, "forward", lambda *arguments: calls.append(1) or forward(*arguments))
    return calls


def assert_plain_results(layer, tokens):
    inputs = torch.randn(tokens, layer.in_features, requires_grad=True)
    leaves = [inputs, *(p for p in layer.parameters() if p.requires_grad)]
    fast, plain = layer(inputs), torch.nn.functional.linear(inputs, layer.weight, layer.bias)
    assert type(fast.grad_fn) is not type(plain.grad_fn)
    torch.testing.assert_close(fast, plain)
    # The second gradient is one value repeated with a stride of 0, as that of a sum is.
    for grad in (torch.randn_like(plain), torch.ones(()).expand_as(plain)):
        gradients = [torch.autograd.grad(output, leaves, grad, retain_graph=True) for output in (fast, plain)]
        torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-5)


@needs_onednn
@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("frozen", [True, False])
def test_onednn(bias, frozen, monkeypatch):
    monkeypatch.setattr(matmuls, "_onednn_is_faster", lambda: True)
    torch.manual_seed(0)
    layer = torch.nn.Linear(matmuls.MIN_SIDE + 8, matmuls.MIN_SIDE + 3, bias=bias)
    layer.weight.requires_grad_(not frozen)
    matmuls.use_faster_matmuls([layer])
    assert_plain_results(layer, matmuls.MIN_SIDE + 1)
    with matmuls.prepacked([layer], 180):
        for tokens in (matmuls.MIN_SIDE, 173, 1100):
            assert_plain_results(layer, tokens)
        assert ("_packed" in vars(layer.forward)) == frozen
    assert type(layer.forward) is matmuls.OneDnn


@needs_onednn
def test_a_wide_layer_takes_onednn_with_few_tokens_too(monkeypatch):
    monkeypatch.setattr(matmuls, "_onednn_is_faster", lambda: True)
    layers = wide, narrow = [torch.nn.Linear(side, side).requires_grad_(False) for side in (512, 128)]
    matmuls.use_faster_matmuls(layers)
    with matmuls.prepacked(layers, 20):
        assert_plain_results(wide, 20)
        assert ("_packed" in vars(wide.forward), narrow.forward.suits(torch.zeros(20, 128))) == (True, False)
        assert [*map(matmuls.prepacked_bytes, layers)] == [2 * 4 * 512 * 512, 0]


@needs_onednn
@pytest.mark.parametrize("method", quickly(["lora", "sam", "adapter", "full"], quick=["lora", "sam"]))
@pytest.mark.parametrize("saves_memory", [True, False])
def test_a_run_on_onednn_has_the_same_losses(run, monkeypatch, method, saves_memory):
    settings, calls = [f"peft={method}", "model.dropout=0"], count_calls(monkeypatch, matmuls.OneDnn)
    prepacked = count_calls(monkeypatch, matmuls.PrepackedOneDnn)
    plain = run(*settings)
    monkeypatch.setattr(matmuls, "_onednn_is_faster", lambda: True)
    monkeypatch.setattr(matmuls, "MIN_SIDE", 8)
    monkeypatch.setattr(matmuls, "ONEDNN_TOKENS", range(8, 2048))
    fast = run(*settings, f"train.activation_checkpointing={saves_memory}", "study=onednn")
    assert calls
    assert not (prepacked and saves_memory)
    assert prepacked or saves_memory or method == "sam"
    assert losses(fast) == pytest.approx(losses(plain), abs=1e-4)


@needs_mkl
@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("threads", [1, 3])
def test_prepacked_weights_serve_any_number_of_tokens_near_the_usual(bias, threads):
    torch.manual_seed(0)
    layer, before = torch.nn.Linear(400, 531, bias=bias), torch.get_num_threads()
    layer.weight.requires_grad_(False)
    torch.set_num_threads(threads)
    try:
        with matmuls.prepacked([layer], 180):
            for tokens in (64, 173, 256, 511):
                assert_plain_results(layer, tokens)
    finally:
        torch.set_num_threads(before)
    assert "forward" not in vars(layer)


@needs_mkl
def test_the_copies_stay_within_their_budget(monkeypatch):
    monkeypatch.setattr(matmuls, "MOST_PACKED_WEIGHTS", 128)
    layers = [torch.nn.Linear(8, 8).requires_grad_(False) for _ in range(3)]
    with matmuls.prepacked(layers, 180):
        assert [*map(matmuls.prepacked_bytes, layers)] == [512, 512, 0]


@pytest.fixture
def on_gemm(monkeypatch):
    if matmuls.kernels() is None:
        pytest.skip("needs a C compiler")
    monkeypatch.setattr(matmuls, "_gemm_is_faster", lambda: True)
    monkeypatch.setattr(matmuls, "MIN_SIDE", 8)


@pytest.mark.usefixtures("on_gemm")
@pytest.mark.parametrize("frozen", [True, False])
def test_a_layer_on_pets_own_matmul(frozen):
    torch.manual_seed(0)
    matmuls.use_faster_matmuls([layer := torch.nn.Linear(37, 21).requires_grad_(not frozen)])
    assert_plain_results(layer, 13)
    assert layer(torch.zeros(0, 37)).shape == (0, 21)
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        layer(torch.zeros(3, 36))


@pytest.mark.usefixtures("on_gemm")
@pytest.mark.parametrize(
    ("settings", "is_fused"),
    [
        ("peft=lora", True),
        ("peft=full", False),
        *(thorough(f"peft={name}", True) for name in ("lora_fa", "lora_plus")),
        *(thorough(f"peft={name}", False) for name in ("dora", "pissa", "lora_ga", "sam", "bitfit")),
        thorough("peft=lora model.dtype=bf16", False),
        thorough("peft=lora train.activation_checkpointing=true", True),
    ],
)
def test_a_run_on_pets_own_matmul_has_the_same_losses(run, monkeypatch, settings, is_fused):
    settings, fused = [*settings.split(), "model.dropout=0"], count_calls(monkeypatch, gemm.LowRankLinear)
    fast = run(*settings)
    assert bool(fused) == is_fused
    assert losses(fast) == pytest.approx(
        losses(run(*settings, "hardware.packing=false", "study=a")), abs=1e-4
    )


@pytest.mark.usefixtures("on_gemm")
def test_onednn_serves_where_pets_own_matmul_can_not(job, monkeypatch):
    def chosen(*keys):
        _, model = model_of(*job, "peft=bitfit", *keys)
        return type(next(iter(model.linear_layers.values())).forward)

    monkeypatch.setattr(matmuls, "_onednn_is_faster", lambda: True)
    assert chosen() is matmuls.Gemm
    assert chosen("model.dtype=bf16") is chosen("hardware.precision=bf16") is matmuls.OneDnn
    monkeypatch.setattr(matmuls, "kernels", lambda: None)
    assert chosen() is matmuls.OneDnn


@pytest.mark.usefixtures("on_gemm")
def test_a_checkpoint_in_sixteen_bits_predicts_on_pets_own_matmul(run, model_folder, tmp_path, monkeypatch):
    folder = shutil.copytree(model_folder(), tmp_path / "in_bf16")
    weights = load_file(file := folder / "model.safetensors")
    save_file({name: each.bfloat16() for name, each in weights.items()}, file, {"format": "pt"})
    model, fused = pet.load(run(f"model.name={folder}")), count_calls(monkeypatch, gemm.LowRankLinear)
    model.predict([("w1 w2", "w3")])
    assert fused


def test_mkl_gets_no_copies_on_another_makers_processor(monkeypatch):
    monkeypatch.setattr(matmuls, "_processor_is", "AuthenticAMD".__eq__)
    layer = torch.nn.Linear(8, 8).requires_grad_(False)
    with matmuls.prepacked([layer], 180):
        assert "forward" not in vars(layer)


@dataclass
class Shrinking(LoRA):
    def after_step(self, model, phase, step):
        model.network.get_submodule(model.find_layers(["feed_forward_in"])[0]).weight.data *= 0.5


@needs_mkl
@pytest.mark.parametrize(
    ("settings", "prepacks"),
    [
        (["peft=lora"], True),
        (["peft=bitfit"], True),
        (["peft=adapter"], True),
        (["peft=full"], False),
        (["peft=random"], False),
        ([f"peft._target_={__name__}.Shrinking"], False),
        (["train.micro_batch_size=7"], False),
        (["train.micro_batch_size=auto"], False),
        (["train.activation_checkpointing=true"], False),
    ],
)
def test_a_run_prepacks_only_weights_that_stay_and_not_while_saving_memory(
    run, monkeypatch, settings, prepacks
):
    calls = count_calls(monkeypatch, matmuls.PrepackedMkl)
    # The density is so high that every weight has an entry that moves.
    settings = [*settings, "model.dropout=0", *(["peft.density=0.1"] if "peft=random" in settings else [])]
    fast, plain = run(*settings), run(*settings, "hardware.packing=false", "study=plain")
    assert bool(calls) == prepacks
    assert losses(fast) == pytest.approx(losses(plain), abs=1e-4)


@pytest.mark.parametrize("option", ["peft.rslora=true", "peft.dropout=0.3"])
def test_lora_folded_into_a_matmul_is_pefts(job, option):
    _, model = model_of(*job, option, "peft.alpha=5")
    layer = model.network.get_submodule(model.find_layers(["query"])[0]).train()
    torch.nn.init.normal_(layer.lora_B.default.weight)
    inputs, results = torch.randn(9, 32, requires_grad=True), []
    for forward in (layer, lambda inputs: type(layer).forward(layer, inputs)):
        torch.manual_seed(0)
        output = forward(inputs)
        leaves = [inputs, layer.lora_A.default.weight, layer.lora_B.default.weight]
        results.append([output, *torch.autograd.grad(output.square().sum(), leaves)])
    assert type(results[0][0].grad_fn) is not type(results[1][0].grad_fn)
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-5)


needs_bf16 = pytest.mark.skipif(
    not (hasattr(torch.ops.mkldnn, "_linear_pointwise") and torch.ops.mkldnn._is_mkldnn_bf16_supported()),
    reason="needs oneDNN with bf16",
)


@needs_bf16
@pytest.mark.parametrize("frozen", [True, False])
def test_under_autocast_the_matmul_alone_is_in_bf16(frozen, monkeypatch):
    monkeypatch.setattr(matmuls, "_onednn_is_faster", lambda: True)
    torch.manual_seed(0)
    layer, inputs = torch.nn.Linear(136, 131).requires_grad_(not frozen), torch.randn(173, 136)
    leaves, grad = [inputs.requires_grad_(), *([] if frozen else [layer.weight])], torch.randn(173, 131)
    matmuls.use_faster_matmuls([layer], under_autocast=True)
    with matmuls.prepacked([layer], 180):
        with torch.autocast("cpu", torch.bfloat16):
            fast, plain = layer(inputs), torch.nn.functional.linear(inputs, layer.weight, layer.bias)
        assert_plain_results(layer, 173)
    assert fast.dtype == torch.float32
    assert torch.equal(fast, fast.bfloat16().float())
    results = ([output.float(), *torch.autograd.grad(output, leaves, grad)] for output in (fast, plain))
    torch.testing.assert_close(*results, atol=0.01, rtol=0.01)


@needs_bf16
@pytest.mark.parametrize("fewest", [1, 17], ids=["every matmul", "not the last layer's"])
@pytest.mark.parametrize(
    "method",
    quickly(
        ["lora", "sam", "adapter", "full", "bitfit", "dora", "ia3", "vera", "prompt", "mixout"],
        quick=["lora"],
    ),
)
def test_a_run_in_bf16_on_onednn_has_nearly_the_same_losses(run, monkeypatch, method, fewest):
    settings = [f"peft={method}", "model.dropout=0"]
    exact, dtypes, forward = run(*settings), set(), matmuls.OneDnn.forward
    monkeypatch.setattr(matmuls, "_onednn_is_faster", lambda: True)
    monkeypatch.setattr(matmuls, "MIN_SIDE", 8)
    monkeypatch.setattr(matmuls.OneDnn, "gains_at", lambda _, tokens: tokens >= fewest)
    monkeypatch.setattr(
        matmuls.OneDnn, "forward", lambda self, *rest: dtypes.add(self.dtype) or forward(self, *rest)
    )
    mixed = run(*settings, "hardware.precision=bf16")
    assert torch.bfloat16 in dtypes
    assert losses(mixed) == pytest.approx(losses(exact), abs=0.02)
