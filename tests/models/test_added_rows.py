"""model.added_tokens"""

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoTokenizer, T5Tokenizer

import pet
from pet.models.added_rows import add_tokens
from tests.samples import METHODS, QUERY_AND_VALUE, model_of, quickly, read_jsonl, weights, write_jsonl
from tests.texts import VOCABULARY, pairs

ADDED = "model.added_tokens=[<a>,<w3_w4>]"
CPU = torch.device("cpu")
ROWS = [{"en": f"<w3_w4> {row['en']}", "de": f"<a> {row['de']}"} for row in pairs("marked", 30)]


@pytest.fixture
def marked(tmp_path):
    splits = {"test": ROWS[:6], "validation": ROWS[6:8], "train": ROWS[8:]}
    for split, rows in splits.items():
        write_jsonl(tmp_path / f"{split}.jsonl", rows)
    return [*(f"task.{split}={tmp_path / split}.jsonl" for split in splits), ADDED, "train.select=last"]


def test_a_token_starts_as_the_mean_of_the_words_in_it(job, writing):
    _, model = model_of(*job, *writing("gpt2"), ADDED)
    words = model.network.get_input_embeddings()
    ids = torch.tensor(model.passes.tokenizer.convert_tokens_to_ids(["<w3_w4>", "w3", "w4"]))
    torch.testing.assert_close(words(ids[0]), words(ids[1:]).mean(0))


@pytest.mark.parametrize("method", quickly(METHODS, quick=["lora", "head", "sam", "prompt", "embeddings"]))
def test_under_any_method_their_rows_train_and_are_counted(job, run, writing, marked, method):
    settings = [*writing("bart"), *marked, f"peft={method}", "train.max_steps=3"]
    finished, (_, before) = run(*settings), model_of(*job, *settings)
    after = (loaded := pet.load(finished)).model
    old, new = (
        model.network.get_input_embeddings()(torch.arange(len(VOCABULARY) + 2)) for model in (before, after)
    )
    moved = (old != new).any(-1)
    has_table = method in ("embeddings", "full", "l2sp", "mixout", "child_tuning_free")
    assert (moved[-2:].all(), moved[:-2].any()) == (True, has_table)
    own = loaded.method.size(after).trainable
    assert finished.result["parameters"]["trainable"] == own + (0 if has_table else 2 * 32)


@pytest.mark.parametrize(
    ("architecture", "changes", "tables"),
    [("t5", {}, 1), ("bart", {}, 1), ("gpt2", {}, 1), ("llama", {}, 2), ("llama", {"vocab_size": 64}, 2)],
)
def test_they_are_written_and_survive_reload_and_export(
    run, command, writing, marked, tmp_path, architecture, changes, tables
):
    settings = [
        "train.epochs=10",
        "train.eval_every=99",
        "optimizer.head_lr=0.02",
        "optimizer.lr=0.01",
        "peft.targets=all",
    ]
    finished = run(*writing(architecture, **changes), *marked, *settings)
    assert [rows.shape for rows in weights(finished, "added_tokens").values()] == [(2, 32)] * tables
    saved = read_jsonl(finished.path / "predictions" / "test.jsonl")
    assert any(row["prediction"].startswith("<a> ") for row in saved)
    assert pet.load(finished).predict(ROWS[:6]) == saved
    # Each compares the plain library's logits with pet's, on a text with these tokens.
    command("export", finished.path, tmp_path / "adapter")
    command("export", finished.path, tmp_path / "merged", "--merge")
    if architecture == "gpt2":
        model = AutoModelForCausalLM.from_pretrained(tmp_path / "merged")
        token = AutoTokenizer.from_pretrained(tmp_path / "merged").convert_tokens_to_ids("<a>")
        assert model.lm_head.weight is model.transformer.wte.weight
        assert torch.equal(
            model.lm_head.weight[token], weights(finished, "added_tokens")["added_rows.rows.0"][0]
        )


def test_their_first_step_is_in_proportion_to_the_table(job, run, writing, marked):
    settings = [*marked, "peft=prompt", "optimizer.lr=1e-3", "optimizer.head_lr=1e-3", "train.max_steps=1"]
    for architecture, factor in {"bart": 1, "t5": 5}.items():
        own = [*writing(architecture), *settings]
        before, after = model_of(*job, *own)[1], pet.load(run(*own)).model
        for values in (lambda model: model.added_rows.rows[0], lambda model: model.passes.prompt()):
            assert (values(after) - values(before)).abs().max().item() == pytest.approx(
                factor * 1e-3, rel=0.1
            )


def test_they_get_their_spaces_back_from_a_tokenizer_like_t5s(job, writing):
    _, model = model_of(*job, *writing("t5"))
    pieces = ["<pad>", "</s>", "<unk>", "▁", "▁a", "▁hat", "'", "s"]
    model.passes.tokenizer = T5Tokenizer(vocab=[(piece, -1.0) for piece in pieces], extra_ids=0)
    add_tokens(model.passes.tokenizer, tokens := ["personx", "<xneed>"])
    model.generator.added_tokens = tokens
    text = "personx a personx's hat <xneed> personx a hat"
    assert model.generator._decoded(model.passes.tokenizer.encode(text), {1}) == (text, True)


def test_a_classifier_can_have_them_and_pays_for_them_from_its_budget(run, command, tmp_path):
    finished = run("model.added_tokens=[w3,<new>]", "budget=600", QUERY_AND_VALUE)
    assert finished.result["parameters"]["trainable"] == 2 * 32 + 2 * 4 * 64
    command("export", finished.path, tmp_path / "adapter")
    assert any(
        "word_embeddings" in name for name in load_file(tmp_path / "adapter/adapter_model.safetensors")
    )


def test_a_later_run_goes_on_from_them_or_says_what_to_set(run, refusal, writing, marked):
    first = run(*writing("t5"), *marked)
    later = run(*writing("t5"), *marked, f"init_from={first.path}", "peft=layernorm", "train.epochs=0")
    assert later.result["metrics"]["test"] == pytest.approx(first.result["metrics"]["test"], rel=1e-4)
    assert 'model.added_tokens=["<a>", "<w3_w4>"]' in refusal(*writing("t5"), f"init_from={first.path}")
