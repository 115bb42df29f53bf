"""model.dtype and model.quantize, the latter on bitsandbytes' CPU back end."""

import sys
from types import SimpleNamespace

import pytest
import torch

import pet
from pet.models.quantization import import_bitsandbytes, in_full_precision, quantization
from tests.samples import METHODS, QUERY_AND_VALUE, losses, model_of, quickly, read_jsonl, weights
from tests.texts import ENCODER_DECODERS, pairs

CPU = torch.device("cpu")
SHORT = ["model.dropout=0", "data.max_train_rows=8", "train.max_steps=4", "train.eval_every=4"]
WIDE = {"hidden_size": 512, "intermediate_size": 2048}
ADDING = "adalora adapter dora embeddings ia3 layernorm lora other p_tuning prefix prompt vera".split()
ADDING += "compacter eva lora_fa lora_plus miss oft olora parallel_adapter pissa reft".split()


def bytes_of(model):
    return sum(parameter.nbytes for parameter in model.parameters())


@pytest.mark.parametrize("architecture", quickly(["t5", "bart", "gpt2", "llama"], quick=["t5", "gpt2"]))
@pytest.mark.parametrize("dtype", ["bf16", "fp16"])
def test_sixteen_bits_halve_the_weights_and_compute_what_those_stand_for(job, writing, architecture, dtype):
    settings = [*job, *writing(architecture), "peft.r=1", QUERY_AND_VALUE]
    (prepared, narrow), (_, wide) = model_of(*settings, f"model.dtype={dtype}"), model_of(*settings)
    assert bytes_of(narrow) < 0.66 * bytes_of(wide)
    wide.load_state_dict(narrow.state_dict())
    batch = prepared.examples["train"].batch(range(8), CPU)

    def logits_and_gradients(model):
        trained = [*prepared.plan.method.parameters(model).values()]
        assert {parameter.dtype for parameter in trained} == {torch.float32}
        logits = model.eval()(batch)
        return logits, *torch.autograd.grad(logits.square().mean(), trained)

    # T5 and BART round an activation or two themselves.
    limit = 2e-2 if architecture in ENCODER_DECODERS else 1e-4
    for ours, exact in zip(*map(logits_and_gradients, (narrow, wide)), strict=True):
        assert (ours - exact).norm() <= limit * exact.norm()


@pytest.mark.parametrize("mixed", [False, True])
def test_no_converted_weight_is_kept_for_the_backward_pass(job, writing, mixed):
    prepared, model = model_of(*job, *writing("llama"), "model.dtype=fp16", "peft.r=1")
    model.train_only(prepared.plan.method.parameters(model).values())
    saved, batch = [], prepared.examples["train"].batch([0], CPU)
    with (
        torch.autograd.graph.saved_tensors_hooks(lambda tensor: saved.append(tensor) or tensor, lambda t: t),
        torch.autocast("cpu", torch.bfloat16, enabled=mixed),
    ):
        model(batch)
    assert {tensor.dtype for tensor in saved if {*tensor.shape} == {32, 64}} == {torch.float16}


@pytest.mark.parametrize("method", quickly(sorted({*METHODS} - {"head"}), quick=["lora", "sam"]))
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_any_method_trains_in_fp32_on_sixteen_bits(run, writing, method, precision):
    settings = [*writing("llama"), *SHORT, f"peft={method}", f"hardware.precision={precision}"]
    if method == "bitfit":
        settings += writing("gpt2")
    finished = run(*settings, "model.dtype=bf16")
    assert losses(finished) == pytest.approx(losses(run(*settings)), rel=0.05)
    assert {tensor.dtype for tensor in weights(finished, "delta").values()} <= {torch.float32, torch.int32}
    assert pet.load(finished).predict(pairs()) == read_jsonl(finished.path / "predictions" / "test.jsonl")


@pytest.mark.parametrize(
    "device", ["cpu", pytest.param("gpu", marks=[pytest.mark.gpu, pytest.mark.real_gpu])]
)
@pytest.mark.parametrize("method", quickly(sorted({*ADDING} - {"other"}), quick=["lora", "dora", "prompt"]))
@pytest.mark.parametrize("bits", ["4bit", "8bit"])
def test_methods_that_add_parameters_train_on_quantized_weights(run, writing, method, bits, device):
    pytest.importorskip("bitsandbytes")
    finished = run(
        *writing("llama"), *SHORT, f"peft={method}", f"model.quantize={bits}", f"hardware={device}"
    )
    assert losses(finished)[-1] < losses(finished)[0]
    assert finished.result["packed"] == (method != "prefix")
    again = pet.load(finished, device=device).predict(pairs())
    assert again == read_jsonl(finished.path / "predictions" / "test.jsonl")


@pytest.mark.parametrize("architecture", quickly(["llama", "gpt2", "t5", "bert"], quick=["llama", "bert"]))
@pytest.mark.parametrize(("bits", "size", "error"), [("4bit", 0.5, 1e-3), ("8bit", 1, 0.1)])
def test_quantized_layers_are_that_small_and_compute_what_they_stand_for(
    job, run, command, writing, tmp_path, architecture, bits, size, error
):
    settings = [*(writing(architecture) if architecture != "bert" else []), f"model.quantize={bits}"]
    prepared, model = model_of(*job, *settings, "peft=layernorm")
    for name in (name for name in model.find_layers(["all"]) if not name.endswith(".wo")):  # T5 keeps it.
        inputs, outputs = model.sides(name)
        assert model.network.get_submodule(name).weight.nbytes == size * inputs * outputs
    assert model.backbone_size == prepared.planned.parameters["backbone"]
    batch = prepared.examples["train"].batch(range(8), CPU)
    narrow = model.eval()(batch)
    in_full_precision(model.network)
    assert (narrow - model(batch)).norm() < error * narrow.norm()

    finished = run(*settings, *SHORT)
    command("export", finished.path, tmp_path / "adapter")
    command("export", finished.path, tmp_path / "merged", "--merge")


@pytest.mark.parametrize("method", sorted({*METHODS} - {*ADDING, "head"}))
def test_a_method_that_changes_the_layers_is_refused_under_quantization(refusal, method):
    assert "changes the linear layers themselves" in refusal(f"peft={method}", "model.quantize=4bit")


def test_what_cannot_go_with_narrow_weights_is_refused(run, refusal, monkeypatch):
    assert "can't cut up quantized" in refusal("model.quantize=4bit", "hardware=fsdp", "dry_run=true")
    assert "peft.type=LOHA does not fit" in refusal("model.quantize=4bit", "peft=other")
    assert "round it away" in refusal(f"init_from={run().path}", "peft=bitfit", "model.dtype=bf16")
    monkeypatch.setattr("pet.models.options.find_spec", lambda name: None)
    assert "pip install bitsandbytes" in refusal("model.quantize=8bit")


@pytest.mark.parametrize("setting", ["model.dtype=fp32", "model.dtype=bf16", "model.quantize=4bit"])
@pytest.mark.parametrize("architecture", ["llama", "t5"])
def test_a_dry_run_knows_the_size_of_the_weights(job, run, writing, setting, architecture):
    sizes = {"d_model": 256, "d_ff": 2048} if architecture == "t5" else WIDE
    settings = [*writing(architecture, **sizes), setting]
    estimate = run(*settings, "dry_run=true").result["memory_mb"]["weights"]
    assert estimate == pytest.approx(bytes_of(model_of(*job, *settings)[1]) / 2**20, abs=1.2)


def test_the_estimate_follows_the_keys_that_save_memory(run, writing):
    settings = [*writing("llama", **WIDE, num_hidden_layers=4), "train.batch_size=44"]
    whole, *others, dense = (
        run(*settings, key, "dry_run=true").result["memory_mb"]
        for key in ("seed=0", "train.max_tokens=64", "train.activation_checkpointing=true", "peft=full")
    )
    assert all(other["activations"] < 0.7 * whole["activations"] for other in others)
    assert dense["training"] == pytest.approx(4 * dense["weights"], rel=0.1)


def test_importing_bitsandbytes_asks_the_hub_for_no_kernel(tmp_path, monkeypatch):
    """With a stand-in, since the real one asks on some processors only."""
    (tmp_path / "bitsandbytes.py").write_text(
        "try:\n    from kernels import get_kernel\nexcept ImportError:\n    get_kernel = None\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "kernels", kernels := SimpleNamespace(get_kernel=print))
    monkeypatch.setitem(sys.modules, "bitsandbytes", None)  # So that any real one comes back.
    del sys.modules["bitsandbytes"]
    import_bitsandbytes()
    assert (sys.modules["bitsandbytes"].get_kernel, sys.modules["kernels"]) == (None, kernels)


def test_quantized_layers_compute_in_the_runs_precision_and_keep_outliers_apart_on_cuda(job, writing):
    _, model = model_of(*job, *writing("llama"), "model.quantize=4bit", "hardware.precision=bf16")
    layer = model.network.get_submodule(model.find_layers(["key"])[0]).base_layer
    assert layer.compute_dtype == layer.weight.quant_state.dtype == torch.bfloat16
    thresholds = [
        quantization("8bit", model.architecture, torch.device(device), torch.float16).llm_int8_threshold
        for device in ("cpu", "cuda")
    ]
    assert thresholds == [0, 6]
