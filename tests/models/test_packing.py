import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from pet.data.batches import Batch
from pet.data.layout import Layout
from pet.models import attention, packing
from pet.models.attention import attend, attend_at_once, attend_row_by_row
from pet.models.fast import fused
from tests.samples import PACKABLE, logits_of, losses, model_of

VARIANTS = [(name, {}) for name in PACKABLE] + [
    ("modernbert", {"classifier_pooling": "mean"}),
    ("modernbert", {"classifier_pooling": "cls", "global_attn_every_n_layers": 1}),
    ("electra", {"embedding_size": 32}),
]


def logits_and_gradients(model, batch, packed):
    model.zero_grad()
    logits = logits_of(model, batch, packed)
    torch.nn.functional.cross_entropy(logits, batch.per_row["labels"]).backward()
    return logits, {name: p.grad for name, p in model.named_parameters() if p.grad is not None}


@pytest.mark.parametrize(("architecture", "changes"), VARIANTS)
@pytest.mark.parametrize("method", [["peft=full"], ["peft=lora", "peft.targets=all"]])
@pytest.mark.parametrize("plain", [None, attend_row_by_row, attend_at_once])
def test_packed_gives_the_logits_and_gradients_of_padded(
    job, model_folder, architecture, changes, method, plain, monkeypatch
):
    if plain:
        monkeypatch.setattr(fused, "kernels", lambda: None)
        monkeypatch.setattr(attention, "attend_row_by_row", plain)
    prepared, model = model_of(
        *job, f"model={model_folder(architecture, **changes)}", "model.dropout=0", *method
    )
    assert model.passes.packed
    with torch.no_grad():
        for parameter in prepared.plan.method.parameters(model).values():
            parameter += 0.05 * torch.randn_like(parameter)
    batch = prepared.examples["train"].batch(range(8), torch.device("cpu"))
    assert len(set(batch.lengths)) > 3

    model.train()
    packed = logits_and_gradients(model, batch, packed=True)
    padded = logits_and_gradients(model, batch, packed=False)
    assert len(padded[1]) > 10
    torch.testing.assert_close(packed, padded, atol=2e-5, rtol=1e-4)


@pytest.mark.parametrize("architecture", [*PACKABLE, "deberta-v2"])
def test_both_paths_give_what_transformers_gives_for_each_row_alone(job, model_folder, architecture):
    from transformers import AutoTokenizer

    prepared, model = model_of(*job, f"model={model_folder(architecture)}")
    tokenizer, train = AutoTokenizer.from_pretrained(model_folder(architecture)), prepared.examples["train"]
    model.eval()
    alone = [
        model.network(**tokenizer(row.text, row.text_pair, return_tensors="pt")).logits
        for row in train.rows[:5]
    ]
    batch = train.batch(range(5), torch.device("cpu"))
    for logits in (model(batch), logits_of(model, batch)):
        torch.testing.assert_close(logits, torch.cat(alone), atol=1e-5, rtol=1e-4)


def test_roberta_skips_a_padding_token_that_the_text_spells_out(job, model_folder):
    _, model = model_of(*job, f"model={model_folder('roberta')}")
    ids = torch.tensor([0, 7, 1, 8, 2, 0, 1, 9, 2])
    batch = Batch({"input_ids": ids}, [5, 4], [1, 1])
    torch.testing.assert_close(logits_of(model.eval(), batch, packed=True), logits_of(model, batch))


@pytest.mark.parametrize("architecture", PACKABLE)
def test_dropout_has_the_padded_paths_distribution(job, model_folder, architecture):
    prepared, model = model_of(*job, f"model={model_folder(architecture)}", "model.dropout=0.3")
    batch = prepared.examples["train"].batch([0] * 3000, torch.device("cpu"))
    torch.manual_seed(0)
    with torch.no_grad():
        packed, padded = logits_of(model.train(), batch, packed=True), logits_of(model, batch)
    torch.testing.assert_close(packed.std(0), padded.std(0), rtol=0.07, atol=0)
    assert ((packed.mean(0) - padded.mean(0)).abs() < 0.1 * padded.std(0)).all()


@pytest.mark.parametrize("architecture", PACKABLE)
def test_attention_drops_out_in_training_only(job, model_folder, architecture, monkeypatch):
    prepared, model = model_of(*job, f"model={model_folder(architecture)}", "model.dropout=0.3")
    rates = []
    monkeypatch.setattr(packing, "attend", lambda *a: rates.append(a[5].dropout) or attend(*a))
    batch = prepared.examples["train"].batch([0], torch.device("cpu"))
    model.train()(batch)
    model.eval()(batch)
    assert rates == [0.3, 0.3, 0.0, 0.0]


def test_matmuls_cover_real_tokens_only_and_the_last_layer_one_per_row(job):
    prepared, model = model_of(*job, "peft=full")
    batch = prepared.examples["train"].batch(range(8), torch.device("cpu"))
    with FlopCounterMode(display=False) as counter:
        model.eval()(batch)
    tokens, rows, square, feed_forward = sum(batch.lengths), 8, 32 * 32, 2 * 32 * 48
    first_layer = tokens * (4 * square + feed_forward)
    last_layer = tokens * 2 * square + rows * (2 * square + feed_forward)
    head = rows * (square + 32 * 2)
    assert counter.get_flop_counts()["Global"][torch.ops.aten.addmm] == 2 * (first_layer + last_layer + head)


@pytest.mark.parametrize("method", ["head", "lora"])
def test_no_backward_pass_goes_below_what_trains(job, method):
    targets = ["peft.targets=layer.1.output.dense"] if method == "lora" else []
    prepared, model = model_of(*job, f"peft={method}", *targets)
    model.requires_grad_(False)
    for parameter in [*prepared.plan.method.parameters(model).values(), *model.head_parameters().values()]:
        parameter.requires_grad_(True)
    logits = model.train()(prepared.examples["train"].batch(range(8), torch.device("cpu")))
    with FlopCounterMode(display=False) as counter:
        logits.sum().backward()
    # The bound is one of the first layer's matmuls.
    assert 0 < counter.get_total_flops() < 2 * prepared.examples["train"].tokens.lengths[:8].sum() * 32 * 32


def test_padding_and_unpadding_are_inverse():
    layout = Layout([2, 1, 3], torch.device("cpu"))
    padded = layout.pad(torch.arange(6), fill=-1)
    assert padded.tolist() == [[0, 1, -1], [2, -1, -1], [3, 4, 5]]
    assert layout.unpad(padded).tolist() == list(range(6))


def test_a_whole_run_has_the_same_losses_packed_and_padded(run):
    packed = run("model.dropout=0", "train.epochs=2")
    padded = run("model.dropout=0", "train.epochs=2", "hardware.packing=false", "study=padded")
    assert (packed.result["packed"], padded.result["packed"]) == (True, False)
    assert losses(packed) == pytest.approx(losses(padded), abs=1e-4)


@pytest.mark.parametrize(
    ("architecture", "changes", "reason"),
    [
        ("albert", {}, "no padding-free path for the albert"),
        ("bert", {"is_decoder": True}, "logits differ"),
    ],
)
def test_a_model_that_fails_the_check_runs_padded_and_says_so(
    run, refusal, model_folder, capsys, architecture, changes, reason
):
    model = f"model={model_folder(architecture, **changes)}"
    assert reason in refusal(model, "hardware.packing=true")
    finished = run(model)
    assert finished.result["packed"] is False
    [line] = [line for line in capsys.readouterr().err.splitlines() if "padded" in line]
    assert reason in line
    assert line in (finished.path / "run.log").read_text()


def test_a_packed_path_that_crashes_falls_back_too(run, monkeypatch):
    monkeypatch.setattr(
        "pet.models.architectures.bert.Bert.blocks", property(lambda self: self.base.no_such_part)
    )
    assert run().result["packed"] is False
