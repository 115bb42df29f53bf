"""Generative models, against transformers' own loss and its own search."""

import math

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM, AutoTokenizer

import pet
from pet.models import attention
from tests.samples import logits_of, losses, model_of, read_jsonl
from tests.texts import DECODERS, END, VOCABULARY, pairs

CPU = torch.device("cpu")


def plain(folder):
    """Return transformers' model and tokenizer, and a function that gives its inputs and labels for a row."""
    has_encoder = AutoConfig.from_pretrained(folder).is_encoder_decoder
    model = (AutoModelForSeq2SeqLM if has_encoder else AutoModelForCausalLM).from_pretrained(folder)
    tokenizer = AutoTokenizer.from_pretrained(folder)

    def inputs(row):
        given = tokenizer(row["en"])["input_ids"]
        if has_encoder:
            labels = tokenizer(row["de"])["input_ids"]
        else:
            answer = [*map(VOCABULARY.index, row["de"].split()), END]
            given, labels = given + answer, [-100] * len(given) + answer
        return {"input_ids": torch.tensor([given]), "labels": torch.tensor([labels])}

    return model, tokenizer, inputs


@pytest.mark.parametrize("architecture", ["t5", "bart", "gpt2", "llama", "opt"])
def test_perplexity_and_accuracy_are_transformers_over_all_tokens(run, writing, writer_folder, architecture):
    changes = {"ffn_dim": 64, "word_embed_proj_dim": 32} if architecture == "opt" else {}
    found = run(*writing(architecture, **changes), "train.epochs=0", "task.label_smoothing=0.3").result
    model, _, inputs = plain(writer_folder(architecture, **changes))
    loss = hits = tokens = 0
    for row in map(inputs, pairs()):
        outputs, labels = model(**row), row["labels"]
        guesses = outputs.logits.argmax(-1).roll(int(not model.config.is_encoder_decoder))
        count = int((labels >= 0).sum())
        loss, hits, tokens = (
            loss + outputs.loss.item() * count,
            hits + (guesses == labels).sum(),
            tokens + count,
        )
    assert found["metrics"]["test"]["perplexity"] == pytest.approx(math.exp(loss / tokens), rel=1e-4)
    assert found["metrics"]["test"]["token_accuracy"] == pytest.approx(hits / tokens)
    assert found["packed"] == (architecture != "opt")


@pytest.mark.parametrize("architecture", ["bart", "gpt2"])
def test_a_step_has_the_smoothed_mean_over_its_tokens(run, writing, writer_folder, architecture):
    settings = [
        "train.sampler=sequential",
        "train.max_steps=1",
        "model.dropout=0",
        "train.micro_batch_size=3",
    ]
    [found] = losses(run(*writing(architecture), *settings, "task.label_smoothing=0.2"))
    model, _, inputs = plain(writer_folder(architecture))
    each = []
    for row in map(inputs, pairs("train", 8)):
        scores = model(**row).logits[0].log_softmax(-1).roll(int(architecture == "gpt2"), 0)
        labelled = [
            (score, label) for score, label in zip(scores, row["labels"][0], strict=True) if label >= 0
        ]
        each += [-0.8 * score[label].item() - 0.2 * score.mean().item() for score, label in labelled]
    assert found == pytest.approx(sum(each) / len(each), rel=1e-5)


@pytest.mark.parametrize("architecture", ["bart", "gpt2"])
def test_greedy_and_beam_search_are_transformers(run, writing, writer_folder, architecture):
    finished = run(*writing(architecture), "train.epochs=0", "task.beams=3", "task.length_penalty=2")
    model, tokenizer, _ = plain(writer_folder(architecture))

    def generated(row, **search):
        given = tokenizer(row["en"], return_tensors="pt")
        [ids] = model.generate(**given, max_new_tokens=5, forced_eos_token_id=None, **search)
        new = ids[given["input_ids"].shape[1] :] if architecture == "gpt2" else ids
        return tokenizer.decode(new, skip_special_tokens=True)

    beams = [row["prediction"] for row in read_jsonl(finished.path / "predictions" / "test.jsonl")]
    greedy = [row["prediction"] for row in pet.load(finished, beams=1).predict(r["en"] for r in pairs())]
    assert beams == [generated(row, num_beams=3, length_penalty=2.0) for row in pairs()]
    assert greedy == [*map(generated, pairs())] != beams


def test_a_pretrained_models_wish_to_sample_or_to_ban_repeats_is_ignored(run, writing, writer_folder):
    folder = writer_folder("gpt2", note="samples")
    (folder / "generation_config.json").write_text('{"do_sample": true, "repetition_penalty": 9.0}')
    own, other = (run(*writing("gpt2", **changes), "train.epochs=0") for changes in ({}, {"note": "samples"}))
    assert read_jsonl(own.path / "predictions/test.jsonl") == read_jsonl(
        other.path / "predictions/test.jsonl"
    )


def test_generation_stops_at_the_models_last_position_and_says_so(run, writing, capsys):
    finished = run(*writing("gpt2"), "train.epochs=0", "task.max_new_tokens=500", "data.max_eval_rows=2")
    assert any(row.get("cut_off") for row in read_jsonl(finished.path / "predictions" / "test.jsonl"))
    assert "Cut off at task.max_new_tokens" in capsys.readouterr().err


@pytest.mark.parametrize("architecture", DECODERS)
@pytest.mark.parametrize("as_on_a_gpu", [False, True])
@pytest.mark.parametrize("generates", [True, False])
def test_a_packed_decoder_has_the_logits_and_gradients_of_a_padded_one(
    job, writing, architecture, as_on_a_gpu, generates, monkeypatch
):
    if as_on_a_gpu:
        monkeypatch.setattr(attention, "attend_row_by_row", attention.attend_at_once)
    task = [key for key in writing(architecture) if generates or key.startswith("model")]
    # transformers reads any tokenizer of Qwen2's as one of bytes.
    task += ["model.pretrained=false", "model.bpe=300"] if architecture == "qwen2" else []
    prepared, model = model_of(*job, *task, "peft=full", "model.dropout=0")
    assert model.passes.packed
    batch, task = prepared.examples["train"].batch(range(8), CPU), prepared.plan.tasks[0]

    def logits_and_gradients(packed):
        logits = logits_of(model, batch, packed)
        return logits, torch.autograd.grad(task.batch_loss(logits, batch), [*model.parameters()])

    model.train()
    torch.testing.assert_close(*map(logits_and_gradients, (True, False)), atol=2e-4, rtol=1e-3)


@pytest.mark.parametrize("architecture", ["llama", "t5"])
@pytest.mark.parametrize("padded", [False, True])
def test_the_vocabulary_is_scored_only_where_there_is_a_label(job, writing, architecture, padded):
    prepared, model = model_of(*job, *writing(architecture))
    batch, seen = prepared.examples["train"].batch(range(8), CPU), []
    model.architecture.output_layer.register_forward_hook(lambda _, __, logits: seen.append(logits.numel()))
    logits_of(model.eval(), batch, packed=model.passes.packed and not padded)
    assert seen == [sum(len(row["de"].split()) + 1 for row in pairs("train", 8)) * len(VOCABULARY)]


def test_a_packed_decoder_multiplies_no_padding(job, writing):
    prepared, model = model_of(*job, *writing("llama"), "peft=full")
    batch = prepared.examples["train"].batch(range(8), CPU)
    with FlopCounterMode(display=False) as counter:
        model.eval()(batch)
    tokens, labels, before, after = sum(batch.lengths), sum(batch.targets), 32 * 64, 32 * 32 + 3 * 32 * 64
    tokens -= 7  # The eight rows share their start token.
    expected = tokens * (2 * before + after) + labels * (after + 32 * len(VOCABULARY))
    assert counter.get_flop_counts()["Global"][torch.ops.aten.mm] == 2 * expected


@pytest.mark.parametrize("architecture", ["gpt2", "llama"])
def test_a_decoder_learns_to_classify(run, writer_folder, command, tmp_path, architecture):
    finished = run(f"model={writer_folder(architecture)}", "peft=full", "train.epochs=8", "optimizer.lr=5e-3")
    assert (finished.result["packed"], losses(finished)[-1] < 0.1) == (True, True)
    command("export", finished.path, tmp_path / "out", "--merge")


@pytest.mark.parametrize("architecture", ["t5", "llama"])
@pytest.mark.parametrize("setting", ["train.activation_checkpointing=true", "hardware.packing=false"])
def test_saving_memory_changes_no_loss(run, writing, architecture, setting):
    settings = [*writing(architecture), "model.dropout=0", "train.max_steps=3"]
    assert losses(run(*settings, setting)) == pytest.approx(losses(run(*settings, "study=plain")), abs=1e-4)


@pytest.mark.parametrize("architecture", ["bart", "llama"])
def test_it_generates_in_mixed_precision_and_reloads_exactly(run, writing, architecture):
    finished = run(*writing(architecture), "hardware.precision=bf16", "train.max_steps=2")
    again = pet.load(finished, device="cpu").predict(pairs())
    assert again == read_jsonl(finished.path / "predictions" / "test.jsonl")


def test_a_model_of_the_wrong_form_is_refused_with_the_right_one(refusal, writing, model_folder):
    assert "or task.kind=causal" in refusal(*writing("gpt2"), "task.kind=seq2seq")
    assert "or task.kind=seq2seq" in refusal(*writing("t5"), "task.kind=causal")
    assert "model=smollm2" in refusal(*writing("gpt2"), f"model.name={model_folder()}")
