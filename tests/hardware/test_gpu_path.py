"""Jobs on a CUDA device. `make test` runs these on the pretend one, and `make check-gpu` on a card."""

import re
from contextlib import contextmanager, nullcontext
from pathlib import Path

import pytest
import torch
import yaml
from torch.utils._python_dispatch import TorchDispatchMode

import pet
from experiments.counting import ALL, Counting
from pet.models import flash
from pet.training.loop import Trainer
from tests.pretend_gpu import CAPABILITY
from tests.published import save_published, shrunk
from tests.samples import (
    METHODS,
    QUERY_AND_VALUE,
    learnable_rows,
    losses,
    model_of,
    quickly,
    read_jsonl,
    weights,
)
from tests.texts import pairs

pytestmark = pytest.mark.gpu

GPU = "hardware=gpu"


@pytest.fixture(params=["bf16", "fp16"])
def precision(request):
    if request.param == "bf16" and torch.cuda.get_device_capability()[0] < 8:
        pytest.skip("needs a card with bf16")
    return f"hardware.precision={request.param}"


@contextmanager
def waits_forbidden():
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.fixture
def during_second_step(monkeypatch):
    """Has each phase's second step run within a context. Gives the phases that came so far."""

    def install(context):
        step, phases = Trainer._step, []

        def watched(trainer, running, batches):
            if running.step == 1:
                phases.append(running.phase.name)
            with context() if running.step == 1 else nullcontext():
                yield from step(trainer, running, batches)

        monkeypatch.setattr(Trainer, "_step", watched)
        return phases

    return install


THREE_STEPS = ["data.max_train_rows=24", "train.max_steps=3", "train.log_every=3", "data.max_eval_rows=4"]


@pytest.mark.parametrize(("setting", "tolerance"), [("fp32", 1e-3), ("auto", 0.1), ("fp16", 0.1)])
def test_a_gpu_gives_the_cpus_losses(run, setting, tolerance):
    on_gpu = run(GPU, f"hardware.precision={setting}", "model.dropout=0", "study=gpu")
    assert on_gpu.result["packed"]
    assert losses(on_gpu) == pytest.approx(losses(run("model.dropout=0")), abs=tolerance)


@pytest.mark.parametrize("method", quickly(METHODS, "lora full adapter prompt sam".split()))
def test_every_method_steps_without_waiting_and_reloads_exactly(
    run, data_folder, during_second_step, method, precision
):
    phases = during_second_step(waits_forbidden)
    # Two kinds of step have to wait: one in which AdaLoRA prunes by the ranks' importance, and one of EVA's
    # burn-in, whose SVD checks that it converged. With these keys, the watched step is neither.
    own = {"adalora": ["peft.prune_until=0.9"], "eva": ["peft.burn_in=1"]}.get(method, [])
    finished = run(GPU, precision, f"peft={method}", *THREE_STEPS, *own)
    assert phases[-1] == "training"
    assert {tensor.dtype for tensor in weights(finished, "delta").values()} <= {torch.float32, torch.int32}
    saved, rows = (
        read_jsonl(finished.path / "predictions" / "test.jsonl"),
        read_jsonl(data_folder / "rte/test.jsonl"),
    )
    again = pet.load(finished).predict(rows[row["index"]] for row in saved)
    assert [row["scores"] for row in again] == [row["scores"] for row in saved]


@pytest.mark.parametrize(
    "architecture", quickly(["llama", "gemma2", "gemma3_text", "gpt2", "t5", "bart"], ["llama", "t5"])
)
def test_a_model_generates_and_reloads_exactly(run, writing, during_second_step, architecture, precision):
    phases = during_second_step(waits_forbidden)
    finished = run(*writing(architecture), GPU, precision, *THREE_STEPS[:3])
    assert phases == ["training"]
    assert pet.load(finished).predict(pairs()) == read_jsonl(finished.path / "predictions" / "test.jsonl")


def test_adalora_does_not_wait_once_it_has_pruned(run, monkeypatch):
    step = Trainer._step

    def watched(trainer, running, batches):
        with waits_forbidden() if running.step in (2, 3) else nullcontext():
            yield from step(trainer, running, batches)

    monkeypatch.setattr(Trainer, "_step", watched)
    assert run(GPU, "peft=adalora", "peft.prune_until=0.3", "train.log_every=6").result["steps"] == 6


def test_a_sparse_change_to_the_embeddings_does_not_wait(run, during_second_step):
    phases = during_second_step(waits_forbidden)
    finished = run(GPU, "peft=random", "peft.embeddings=true", "peft.density=0.1", *THREE_STEPS)
    assert phases == ["training"]
    assert any("word_embeddings" in name for name in weights(finished, "delta"))


def test_a_run_from_a_gpu_predicts_on_a_cpu_and_exports(run, data_folder, command, tmp_path):
    finished = run(GPU, "peft=sam", "peft.burn_in=1", "train.max_steps=2")
    saved = read_jsonl(finished.path / "predictions" / "test.jsonl")
    on_cpu = pet.load(finished, device="cpu").predict(read_jsonl(data_folder / "rte" / "test.jsonl"))
    assert [row["scores"] for row in on_cpu] == [pytest.approx(row["scores"], abs=0.03) for row in saved]
    command("export", finished.path, tmp_path / "merged", "--merge")


def test_cudnns_attention_is_off_while_a_job_runs(run, during_second_step):
    seen = []

    @contextmanager
    def noting():
        yield seen.append(torch.backends.cuda.cudnn_sdp_enabled())

    during_second_step(noting)
    run(GPU, *THREE_STEPS)
    assert (seen, torch.backends.cuda.cudnn_sdp_enabled()) == ([False], True)


@pytest.mark.pretend_gpu
def test_a_card_without_bf16_gets_fp16_and_counts_the_padding_of_its_attention(job, monkeypatch, request):
    rows = [[4], [30], [5]]
    assert model_of(*job, GPU)[1].passes.tokens_in(rows) == 39
    monkeypatch.setenv(CAPABILITY, "7.5")
    flash._card_has_it.cache_clear()
    request.addfinalizer(flash._card_has_it.cache_clear)
    prepared, model = model_of(*job, GPU)
    assert (prepared.plan.hardware.precision, model.passes.packed, model.passes.tokens_in(rows)) == (
        "fp16",
        True,
        90,
    )


def test_a_lora_step_of_roberta_dispatches_at_most_seven_tenths_of_the_peers_operations(
    run, during_second_step, tmp_path
):
    import peft
    import transformers

    if torch.cuda.get_device_capability()[0] < 8:
        pytest.skip("needs a card with flash attention")
    folder, ours, theirs = (
        save_published(tmp_path / "roberta", shrunk("roberta-base")),
        Counting(),
        Counting(),
    )
    during_second_step(lambda: ours)
    run(GPU, f"model.name={folder}", *THREE_STEPS, QUERY_AND_VALUE)  # The peer adapts those.

    class Counts(transformers.TrainerCallback):
        def on_step_end(self, args, state, *_, **__):
            theirs.__enter__() if state.global_step == 1 else theirs.__exit__(None, None, None)

    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder, use_kernels=False)
    transformers.Trainer(
        peft.get_peft_model(model, peft.LoraConfig(task_type="SEQ_CLS")),
        transformers.TrainingArguments(
            tmp_path,
            bf16=True,
            num_train_epochs=1,
            per_device_train_batch_size=8,
            save_strategy="no",
            report_to="none",
        ),
        train_dataset=[
            {**tokenizer(row["sentence1"]), "label": 0} for row in learnable_rows("rte", "train", 16)
        ],
        processing_class=tokenizer,
        callbacks=[Counts()],
    ).train()
    assert 1000 < ours.counts[ALL] <= 0.7 * theirs.counts[ALL]


@pytest.mark.pretend_gpu
@pytest.mark.parametrize("method", quickly(["lora", "sam", "diff_pruning", "adalora"], ["diff_pruning"]))
def test_a_step_takes_only_operations_that_torch_also_has_for_apples_gpu(run, during_second_step, method):
    """By the kernels that torchgen lists. Attention and the sampled product take other ways there."""
    import torchgen

    class Noting(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
            names.add(operation.name().removeprefix("aten::"))
            return operation(*args, **kwargs or {})

    names = set()
    during_second_step(Noting)
    run(GPU, f"peft={method}", *THREE_STEPS)
    listing = Path(torchgen.__path__[0], "packaged/ATen/native/native_functions.yaml").read_text()
    entries = {entry["func"].partition("(")[0]: entry for entry in yaml.safe_load(listing)}

    def kernels(name):
        entry = entries.get(name, {})
        return " ".join(
            [
                *entry.get("dispatch", []),
                *entries.get(entry.get("structured_delegate"), {}).get("dispatch", []),
            ]
        )

    assert len(names) > 40
    lacking = {
        name for name in names if "CUDA" in kernels(name) and not re.search(r"\bMPS|Composite", kernels(name))
    }
    assert {name for name in lacking if not re.search("attention|sampled_addmm", name)} == set()
