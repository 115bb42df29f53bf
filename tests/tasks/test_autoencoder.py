import numpy as np
import pytest
import torch

import pet
from pet.data.rows import Row
from pet.errors import UserError
from pet.models.options import train_bpe
from pet.models.tokenizer import TokenizerLoader
from tests.samples import (
    QUERY_AND_VALUE,
    WORDS,
    config_of,
    dataset_of,
    logits_of,
    losses,
    model_of,
    quick_job,
    read_jsonl,
)

CPU = torch.device("cpu")
TEXTS = [f"{first} {second}" for first in WORDS[:6] for second in WORDS[6:12]]
FACTS = (
    "PersonX waters ___ @@ xNeed\tto fill a can|none|Person Y's help\r\n"
    'kettle @@ AtLocation\t"a ""warm"" hob"\r\n'
    "PersonX waters ___ @@ oReact\tPERSONZ smiles <fact_sep> personality\r\n"
)


def of_texts(folder):
    (folder / "texts.txt").write_text("\n".join(TEXTS))
    files = [f"task.{split}={folder / 'texts.txt'}" for split in ("train", "validation", "test")]
    return ["task=custom", "task.kind=autoencoder", *files, "task.split_by=position", "task.max_new_tokens=5"]


@pytest.fixture(scope="module")
def learnt(writer_folder, data_folder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("autoencoder")
    settings = [
        "peft=full",
        "optimizer.lr=0.01",
        "model.dropout=0",
        "train.batch_size=36",
        "train.epochs=120",
    ]
    job = quick_job(writer_folder("bart"), data_folder, folder)
    return pet.run(*job, *of_texts(folder), *settings, "train.eval_every=120", "train.select=last")


def facts_of(tmp_path, text, *settings):
    (tmp_path / "atomic2020").mkdir()
    for split in ("train", "dev", "test"):
        (tmp_path / "atomic2020" / f"{split}.tsv").write_bytes(text.encode())
    return dataset_of("task=atomic2020", f"data.dir={tmp_path}", *settings)


def test_its_own_vector_rebuilds_a_text_and_anothers_does_not(learnt):
    own, shuffled = (learnt.result["metrics"][split] for split in ("test", "test_shuffled"))
    assert (own["exact_match"], own["token_accuracy"], shuffled["exact_match"]) == (1, 1, 0)
    assert shuffled["token_accuracy"] < 0.7


def test_embed_and_decode_are_inverse(learnt, command, tmp_path):
    (tmp_path / "new.txt").write_text("\n".join(TEXTS[::-7]))
    command("embed", learnt.path, tmp_path / "new.txt", "-o", tmp_path / "vectors.npy")
    vectors, model = np.load(tmp_path / "vectors.npy"), pet.load(learnt).model
    states = model.network.get_encoder()(
        **model.passes.tokenizer(TEXTS[::-7], return_tensors="pt")
    ).last_hidden_state
    np.testing.assert_allclose(vectors, states[:, 0], atol=1e-5)
    assert command("embed", learnt.path, tmp_path / "vectors.npy", "--decode").splitlines() == TEXTS[::-7]
    assert pet.load(learnt).decode(vectors[0]) == TEXTS[-1:]


@pytest.mark.parametrize(
    ("vectors", "message"),
    [
        (np.zeros((2, 5)), "have 32 numbers each"),
        (np.full((2, 32), np.nan), "holds NaN"),
        (np.array([{}], dtype=object), "holds no array of numbers"),
    ],
)
def test_vectors_that_are_not_the_runs_are_refused(learnt, command, tmp_path, vectors, message):
    np.save(tmp_path / "vectors.npy", vectors)
    assert message in command("embed", learnt.path, tmp_path / "vectors.npy", "--decode", status=2)


@pytest.mark.parametrize("architecture", ["bert", "gpt2", "t5"])
def test_any_run_embeds_and_only_an_autoencoder_decodes(run, writing, architecture):
    loaded = pet.load(run(*(writing(architecture) if architecture != "bert" else []), "train.max_steps=1"))
    rows = [("w1", "w2"), ("w3 w4 w5", "w6")] if architecture == "bert" else ["w1", "w3 w4 w5"]
    inputs = loaded.model.passes.tokenizer(
        *(rows[0] if architecture == "bert" else rows[:1]), return_tensors="pt"
    )
    stack = loaded.model.architecture.encoder or loaded.model.architecture.decoder
    [states] = stack(**inputs).last_hidden_state
    expected = {"bert": states[0], "gpt2": states[-1], "t5": states.mean(0)}[architecture]
    np.testing.assert_allclose(loaded.embed(rows)[0], expected, atol=1e-5)
    with pytest.raises(UserError, match="can't generate from a vector"):
        loaded.decode(loaded.embed(rows))


@pytest.mark.parametrize("bottleneck", [True, False])
def test_the_decoder_sees_the_first_state_alone(job, writing, tmp_path, bottleneck):
    prepared, model = model_of(*job, *writing("bart"), *of_texts(tmp_path), f"task.bottleneck={bottleneck}")
    batch = prepared.examples["train"].batch(range(4), CPU)
    before = logits_of(model.eval(), batch)
    torch.testing.assert_close(model(batch), before)

    def spoil(_, __, outputs):
        outputs.last_hidden_state[:, 1:] = 0

    model.architecture.encoder.register_forward_hook(spoil)
    assert torch.equal(logits_of(model, batch), before) == bottleneck


def test_noise_hides_its_share_of_the_input_in_training_alone(job, run, writing, tmp_path):
    settings = [*writing("bart"), *of_texts(tmp_path), "task.noise=0.3"]
    prepared, model = model_of(*job, *settings)
    batch, seen = prepared.examples["train"].batch([0] * 2000, CPU), []
    model.architecture.encoder.get_input_embeddings().register_forward_pre_hook(
        lambda _, inputs: seen.append(inputs[0].view(2000, -1) == model.passes.tokenizer.unk_token_id)
    )
    model.train()(batch)
    model.eval()(batch)
    assert seen[0].float().mean(0).tolist() == pytest.approx([0, 0.3, 0.3, 0], abs=0.04)
    assert not seen[1].any()
    assert losses(run(*settings)) == losses(run(*settings, "study=again"))


def test_a_fact_is_its_head_a_token_and_its_tail(tmp_path):
    dataset = facts_of(tmp_path, FACTS)
    assert [row.text for row in dataset.splits["train"].rows] == [
        "personx waters ___ <xneed> to fill a can",
        "personx waters ___ <xneed> persony's help",
        'kettle <atlocation> a "warm" hob',
        "personx waters ___ <oreact> personz smiles <fact_sep> personality",
    ]
    assert any("1 tails that are `none`" in warning for warning in dataset.warnings)


def test_an_unknown_relation_is_named_with_its_line(tmp_path):
    with pytest.raises(UserError, match=r"line 4: the relation 'xNeeds' has no token. Did you mean <xneed>"):
        facts_of(tmp_path, FACTS + "a @@ xNeeds\tb\r\n")


def test_each_marker_is_one_token_and_comes_back_as_it_was(tmp_path):
    texts = [row.text for row in facts_of(tmp_path, FACTS).splits["train"].rows]
    tokens = config_of("task=atomic2020").task.added_tokens
    assert len([token for token in tokens if token.startswith("<")]) == 23
    bpe = train_bpe([map(Row.of, texts)], 300, causal=False)
    tokenizer, added = TokenizerLoader(None, bpe, [*tokens, "<fact_sep>"], pairs=False).loaded
    rows = tokenizer(texts)["input_ids"]
    assert [sum(token in added for token in row) for row in rows] == [2, 3, 1, 4]
    assert tokenizer.batch_decode(rows, skip_special_tokens=True) == texts


def test_a_run_on_facts_predicts_for_columns_and_for_whole_texts(run, writing, tmp_path, monkeypatch):
    facts_of(tmp_path, FACTS)
    monkeypatch.setattr("pet.job.warnings._MOSTLY", 1)  # This model knows few of the facts' words.
    finished = run(
        *writing("bart"), "task=atomic2020", f"data.dir={tmp_path}", "train.max_steps=1", QUERY_AND_VALUE
    )
    assert finished.result["parameters"]["trainable"] == 26 * 32 + 12 * 8 * 64
    rows = [{"head": "PersonX waters ___", "relation": "xNeed", "tail": "to fill a can"}]
    rows.append("PersonX waters ___ <xNeed> to fill a can")
    first, second = pet.load(finished).predict(rows)
    assert first == pytest.approx(read_jsonl(finished.path / "predictions" / "test.jsonl")[0])
    assert second == first | {"index": 1}


def test_the_real_facts_keep_a_head_on_one_side(real_data):
    splits = dataset_of("task=atomic2020", f"data.dir={real_data}").splits
    heads = [
        {row.text.partition(" <")[0] for row in splits[name].rows} for name in ("train", "validation", "test")
    ]
    assert sum(map(len, heads)) == len(set.union(*heads))
    assert not any("PersonX" in row.text for row in splits["train"].rows)
