"""How many bytes a process holds for the frozen parameters, counted while it loads and while it trains."""

from functools import partial

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from pet.hardware.accelerator import accelerate
from pet.hardware.process_group import init_process_group
from pet.hardware.sharding import is_sharded, own_part
from pet.hardware.workers import in_workers
from pet.job.preparation import prepare
from pet.job.setup import load_model
from tests.pretend_gpu.driver import Card
from tests.samples import losses, plan_of, weights

DEEP = {"hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 8}


class Ledger(TorchDispatchMode):
    """The bytes that operations allocate and that are still alive. A mapped file's are not among them."""

    def __init__(self):
        super().__init__()
        self.memory = Card()

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        answer = operation(*args, **kwargs or {})
        is_new = not (operation.is_view or operation._schema.is_mutable or operation is torch.ops.aten.set_)
        if is_new and type(answer) is torch.Tensor and answer.is_cpu:
            self.memory.allocate(answer.untyped_storage())
        return answer


def bytes_per_frozen(*overrides):
    """At the peak of loading, and held between the forward and the backward pass without the activations."""
    # Without steps, the untuned model is not scored first.
    group = init_process_group()
    prepared = prepare(plan_of(*overrides, "hardware.packing=false", "train.max_steps=0"))
    with accelerate(prepared.plan.hardware) as accelerator:
        with Ledger() as ledger:
            model = load_model(prepared, accelerator.device, group)[0].model
        model.train_only([*prepared.plan.method.parameters(model).values(), *model.always_trained().values()])
        shapes, saved = {matrix.shape for matrix in model.pretrained_matrices()}, []
        model.passes.packed = not model.passes.why_not_packed()
        with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
            model.train()(prepared.examples["train"].batch([0], accelerator.device))
    frozen = [parameter for parameter in model.parameters() if not parameter.requires_grad]
    copies = [t for t in saved if t.dim() > 1 and {t.shape, t.shape[::-1]} & shapes]
    storages = {
        id(storage): storage
        for storage in ((own_part(t) if is_sharded(t) else t).untyped_storage() for t in (*frozen, *copies))
    }
    values = sum(parameter.numel() for parameter in frozen)
    return ledger.memory.peak / values, sum(storage.nbytes() for storage in storages.values()) / values


@pytest.fixture(scope="module")
def stored_as(writer_folder, tmp_path_factory):
    def folder(architecture, dtype, **changes):
        from transformers import AutoModelForCausalLM, AutoTokenizer

        source, target = writer_folder(architecture, **changes), tmp_path_factory.mktemp(architecture)
        AutoModelForCausalLM.from_pretrained(source, dtype=dtype).save_pretrained(target)
        AutoTokenizer.from_pretrained(source).save_pretrained(target)
        return ["task=multi30k", "task.kind=causal", f"model.name={target}", "peft.r=1"]

    return folder


@pytest.mark.parametrize("file", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("architecture", ["llama", "gpt2"])
def test_under_bf16_a_frozen_parameter_takes_two_bytes_from_the_start(job, stored_as, architecture, file):
    sizes = {"n_embd": 128, "n_layer": 8} if architecture == "gpt2" else DEEP
    loading, training = bytes_per_frozen(
        *job, *stored_as(architecture, file, **sizes), "hardware.precision=bf16"
    )
    assert 2 <= training <= 2.2
    # A file of the same type is used where it lies.
    assert loading <= (0.2 if file == torch.bfloat16 else 2.2)


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["auto", "fp16"])
def test_on_a_gpu_too_and_the_host_holds_a_matrix_at_a_time(job, stored_as, precision):
    settings = [*stored_as("llama", torch.float32, **DEEP), "hardware=gpu", f"hardware.precision={precision}"]
    on_host, training = bytes_per_frozen(*job, *settings)
    assert 2 <= training <= 2.2
    assert 0 < on_host <= 0.3


def test_earlier_weights_are_merged_in_fp32_whatever_the_file_and_the_precision(run, stored_as):
    settings = [*stored_as("llama", torch.bfloat16)[:3], "task.max_new_tokens=2"]
    settings += [f"init_from={run(*settings, 'train.max_steps=2').path}", "peft=full", "train.max_steps=0"]
    exact, mixed = (weights(run(*settings, f"hardware.precision={p}"), "delta") for p in ("fp32", "bf16"))
    torch.testing.assert_close(mixed, exact, rtol=0, atol=0)


def test_the_experts_of_a_mixture_stay_in_sixteen_bits(job, run, stored_as):
    mixture = stored_as("mixtral", torch.bfloat16, **DEEP | {"num_local_experts": 4, "num_hidden_layers": 2})
    for setting in ("hardware.precision=bf16", "model.dtype=bf16"):
        assert bytes_per_frozen(*job, *mixture, setting)[1] <= 2.2
    assert bytes_per_frozen(*job, *mixture, "hardware.precision=bf16", "model.quantize=4bit")[1] <= 2.2


@pytest.mark.parametrize(("precision", "size"), [("bf16", 2), ("fp32", 4)])
def test_under_fsdp_a_process_loads_and_holds_its_share(job, stored_as, precision, size):
    file = torch.float32 if precision == "bf16" else torch.bfloat16
    settings = [*stored_as("llama", file, **DEEP), f"hardware.precision={precision}"]
    fsdp = ["hardware=fsdp", "hardware.device=cpu"]
    loading, training = in_workers(partial(bytes_per_frozen, *job, *settings, *fsdp), 2)
    assert size / 2 <= training <= 1.1 * size / 2
    assert loading <= 1.1 * size / 2 + 2 * size / DEEP["num_hidden_layers"]


@pytest.mark.thorough
@pytest.mark.parametrize("method", ["dora", "full"])
def test_in_fp32_a_file_of_sixteen_bits_gives_sharded_processes_the_same_run(run, stored_as, method):
    settings = [
        *stored_as("llama", torch.bfloat16, tie_word_embeddings=True)[:3],
        f"peft={method}",
        "train.max_steps=3",
        "task.max_new_tokens=2",
    ]
    sharded = run(*settings, "hardware=fsdp", "hardware.device=cpu", "study=sharded")
    assert losses(sharded) == pytest.approx(losses(run(*settings)), abs=1e-5)


@pytest.mark.parametrize("method", ["full", "bitfit", "layernorm"])
def test_what_trains_starts_from_the_checkpoints_own_digits(run, method):
    narrow, wide = (
        run(f"peft={method}", "train.epochs=0", f"hardware.precision={p}") for p in ("bf16", "fp32")
    )
    for part in ("delta", "head"):
        torch.testing.assert_close(weights(narrow, part), weights(wide, part), atol=0, rtol=0)


def test_holding_in_the_precisions_type_is_the_same_experiment_for_every_method(job):
    plans = [
        plan_of(*job, "hardware.precision=bf16", *keys) for keys in ([], ["model.dtype=fp32"], ["peft=full"])
    ]
    assert plans[0].identity == plans[1].identity
    assert plans[0].spec["model"] == plans[2].spec["model"]
    assert plans[0].identity != plan_of(*job, "hardware.precision=bf16", "model.dtype=bf16").identity


def test_earlier_weights_are_merged_under_the_default_type(run):
    earlier = run("hardware.precision=bf16", "train.epochs=3", "optimizer.lr=0.01")
    merged = run("hardware.precision=bf16", f"init_from={earlier.path}", "peft=bitfit", "train.epochs=0")
    before, after = (each.result["metrics"]["test"]["loss"] for each in (earlier, merged))
    assert after == pytest.approx(before, abs=0.02)
