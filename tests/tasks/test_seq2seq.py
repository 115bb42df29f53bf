import json
import re
import shutil

import pytest
import sacrebleu

import pet
from pet.errors import UserError
from pet.models.model import Model
from tests.samples import dataset_of, model_of, plan_of, read_jsonl, tasks_and_dataset, validations
from tests.shipping.test_export import card_of
from tests.tables import write_csv
from tests.texts import pairs, tokens_of, write_parallel

FAST = ["peft.targets=all", "optimizer.lr=0.01"]
OWN = ["task=custom", "task.kind=seq2seq"]


def texts_of(split):
    return [{"en": row.text, "de": row.label} for row in split.rows]


@pytest.fixture
def corpus(tmp_path):
    return write_parallel(tmp_path / "corpus")


def test_every_way_to_give_a_corpus_gives_the_same_rows(corpus, tmp_path):
    files = [f"task.{key}=[{corpus / key}.en,{corpus / key}.de]" for key in ("train", "test")]
    tables = [f"task.{key}={write_csv(tmp_path / f'{key}.csv', pairs(key))}" for key in ("train", "test")]
    for settings in (
        ["task=custom", *files],
        [*OWN, f"task.train={corpus}", "task.text=en", "task.label=de"],
        [*OWN, *tables],
        ["task=multi30k", f"task.train={corpus}"],
    ):
        assert texts_of(dataset_of(*settings).splits["test"]) == pairs()


def test_only_a_line_feed_ends_a_line(corpus):
    odd = ["a\tb", "c\u2028d", "e\x0cf", '"g', "h\x85i"]
    (corpus / "test.de").write_bytes(("\ufeff" + "\r\n".join(odd * 2) + "\r\n\r\n").encode())
    rows = dataset_of("task=multi30k", f"task.train={corpus}").splits["test"].rows
    assert [row.label for row in rows] == odd * 2


def test_files_of_unequal_length_are_refused_with_both_counts(corpus):
    (corpus / "train.de").write_text("yes\n" * 43)
    with pytest.raises(UserError, match=r"train.en has 44 lines and .*train.de has 43"):
        dataset_of("task=multi30k", f"task.train={corpus}")


def test_the_files_endings_name_the_languages_and_show_a_swap(corpus):
    train = f"task.train=[{corpus}/train.en,{corpus}/train.de]"
    task = tasks_and_dataset("task=custom", train)[0].config
    assert (task.kind, task.text, task.label) == ("seq2seq", "en", "de")
    with pytest.raises(UserError, match=r"task\.test has de first"):
        dataset_of("task=custom", train, f"task.test=[{corpus}/test.de,{corpus}/test.en]")


@pytest.mark.parametrize(("name", "note"), [("three.txt", "\tCC-BY 2.0"), ("two.tsv", "")])
def test_columns_without_names_are_not_guessed_at(tmp_path, name, note):
    (tmp_path / name).write_text("".join(f"one of {n} cats\teine von {n} Katzen{note}\n" for n in range(30)))
    with pytest.raises(UserError, match=r"task\.source\.header=\[source,target") as refused:
        dataset_of(*OWN, f"task.train={tmp_path / name}")
    header = re.search(r"task\.source\.header=\S+\]", str(refused.value))[0]
    splits = dataset_of(*OWN, f"task.train={tmp_path / name}", header).splits.values()
    assert {row.label for split in splits for row in split.rows} == {
        f"eine von {n} Katzen" for n in range(30)
    }


def test_a_translation_stays_on_the_line_of_its_source(run, writing, command, tmp_path):
    (tmp_path / "new.en").write_text("yes w1\n\nno w2\n\n")
    predict = ["predict", run(*writing("gpt2"), "train.epochs=0").path, tmp_path / "new.en"]
    assert "line 2: the line is blank" in command(*predict, status=2)
    command(*predict, "--skip-invalid", "-o", tmp_path / "out.txt")
    assert [*map(bool, (tmp_path / "out.txt").read_text().splitlines())] == [True, False, True]


def test_the_plan_shows_a_row_and_what_the_model_will_not_get_as_meant(job, command, writing, corpus):
    (corpus / "train.de").write_text("yes\n" * 42 + "žluť\nno\n")
    settings = [*job, *writing("t5"), f"task.train={corpus}", "task.prompt=w1 {text} \\n", "dry_run=true"]
    assert f"input  'w1 {pairs('train')[0]['en']} <unk> </s>'\n           target 'yes </s>'" in command(
        *settings
    )
    prompt, texts, labels = pet.run(*settings).result["warnings"][-3:]
    assert "can't read those" in texts
    assert "a backslash and an n" in prompt
    assert "1 of 43 training labels, such as 'žluť'" in labels


def test_a_line_without_its_translation_is_named(corpus):
    (corpus / "train.de").write_text("yes\n\n" + "no\n" * 42)
    with pytest.raises(UserError, match="line 2"):
        dataset_of("task=multi30k", f"task.train={corpus}")


def test_t5_gets_its_own_prefix_also_untuned_and_in_predict(job, run, writing, writer_folder, tmp_path):
    config = shutil.copytree(writer_folder("t5"), tmp_path / "t5") / "config.json"
    own = {"task_specific_params": {"translation_en_to_de": {"prefix": "w7 w8 "}}}
    config.write_text(json.dumps(json.loads(config.read_text()) | own))
    settings = [*writing("t5"), f"model.name={config.parent}", "train.epochs=0"]
    prepared, _ = model_of(*job, *settings)
    assert tokens_of(prepared.examples["test"], 0).startswith(f"w7 w8 {pairs()[0]['en']} </s> yes*")
    finished = run(*settings)
    assert pet.load(finished).predict(pairs()) == read_jsonl(finished.path / "predictions" / "test.jsonl")
    for other in (["task.prompt={text}"], ["model.pretrained=false"]):
        assert "w7" not in (plan_of(*job, *settings, *other).config.task.settings["prompt"] or "")


def test_a_truncated_target_does_not_teach_an_end(job, writing, corpus):
    (corpus / "test.de").write_text("w1 " * 9 + "\n" + "w1\n" * 9)
    prepared, _ = model_of(*job, *writing("bart"), f"task.train={corpus}", "data.max_length=8")
    test = prepared.examples["test"]
    assert tokens_of(test, 0).endswith("</s> <s>* " + " ".join(["w1*"] * 6))
    assert tokens_of(test, 1).endswith("</s> <s>* w1* </s>*")
    assert prepared.plan.tasks[0].encode(prepared.recipe.loader.tokenizer, test.rows[:1], 8)["truncated"] == [
        True
    ]


def test_the_scores_are_sacrebleus_with_its_signature(run, writing, command, corpus, tmp_path):
    for split in ("train", "val", "test"):
        (corpus / f"{split}.de").write_text(
            "w1 w2 w3 w4\nw1 w2 w3 w4 w5\n" * {"train": 22, "val": 6}.get(split, 5)
        )
    settings = [
        f"task.train={corpus}",
        "peft=full",
        "optimizer.lr=0.01",
        "train.epochs=5",
        "train.select=loss",
    ]
    finished = run(*writing("bart"), *settings)
    command("predict", finished.path, corpus / "test.en", "-o", tmp_path / "out.txt")
    written, labels = ((path).read_text().splitlines() for path in (tmp_path / "out.txt", corpus / "test.de"))
    found = json.loads(command("evaluate", finished.path, corpus / "test.en", "--labels", corpus / "test.de"))
    assert found == pytest.approx(finished.result["metrics"]["test"])
    for name, scorer in {"bleu": sacrebleu.BLEU(), "chrf": sacrebleu.CHRF()}.items():
        assert 20 < found[name] == pytest.approx(scorer.corpus_score(written, [labels]).score)
        assert finished.result["signatures"][name] == str(scorer.get_signature())


@pytest.mark.parametrize(("select", "rows"), [("loss", 12 + 10), ("best", 3 * 12 + 12 + 10)])
def test_choosing_by_loss_writes_only_at_the_end(run, writing, monkeypatch, select, rows):
    run(*writing("t5"), "train.max_steps=1", "study=first")  # This leaves the untuned model's scores cached.
    written, generate = [], Model.generate
    monkeypatch.setattr(
        Model, "generate", lambda *a, **k: written.extend(texts := generate(*a, **k)) or texts
    )
    finished = run(*writing("t5"), "train.eval_every=2", f"train.select={select}")
    assert len(written) == rows + 3 * 3  # Each validation has three samples.
    if select == "loss":
        best = min(validations(finished), key=lambda line: line["validation/loss"])
        assert finished.result["best_step"] == best["step"]


def test_a_run_that_only_measures_perplexity_writes_only_samples(run, writing, monkeypatch):
    monkeypatch.setattr("pet.training.loop.samples", lambda *_: [])
    monkeypatch.setattr(Model, "generate", None)
    finished = run(*writing("t5"), "task.metric=perplexity", "task.metrics=[]")
    assert [*finished.result["metrics"]["test"]] == ["perplexity", "loss"]


@pytest.mark.thorough
@pytest.mark.parametrize("flags", [[], ["--merge"]])
@pytest.mark.parametrize(
    ("architecture", "settings"),
    [
        ("t5", ["task.prompt=w3 {text}", "task.beams=2"]),
        pytest.param("gpt2", ["model.added_tokens=[<a>]"], marks=pytest.mark.thorough),
        ("llama", ["task.chat=true"]),
        ("bart", ["task=custom", "task.kind=autoencoder", "task.text=en", "model.dropout=0"]),
    ],
    ids=["t5", "gpt2", "chat", "autoencoder"],
)
def test_the_cards_code_writes_what_the_run_does(
    run, writing, command, tmp_path, architecture, settings, flags
):
    own = [f"task.train={write_csv(tmp_path / 'rows.csv', pairs())}"] * ("task=custom" in settings)
    finished = run(*writing(architecture), *settings, *own, "train.epochs=4", "train.select=last", *FAST)
    command("export", finished.path, tmp_path / "out", *flags)
    printed = []
    exec(card_of(tmp_path / "out")[2]["python"], {"print": printed.append})
    longest = json.loads((tmp_path / "out" / "generation_config.json").read_text())["max_new_tokens"]
    [own] = pet.load(finished, max_new_tokens=longest).predict(["A text."])
    assert printed == [own["prediction"]] != [""]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["task.prompt=translate"], "Put {text} where it goes"),
        (["task.metric=accuracy"], "can name perplexity"),
        (["task.noise=0.1"], "task.noise means nothing to task.kind=seq2seq"),
        (["train.sampler=balanced"], "needs classes"),
        (["model.head_init=xavier"], "has no new head"),
        (["task=rte"], "task.max_new_tokens means nothing"),
    ],
)
def test_keys_that_do_not_fit_are_refused(refusal, writing, settings, message):
    assert message in refusal(*writing("t5"), *settings)


def test_a_mixture_refuses_a_task_that_writes(job, command):
    assert "Run it alone" in command(*job[1:], "task=[rte,multi30k]", status=2)


def test_the_real_corpus(real_data):
    splits = dataset_of("task=multi30k", f"data.dir={real_data}").splits
    assert [len(splits[name].rows) for name in ("validation", "test")] == [1014, 1000]
    assert sum("\t" in row.label for row in splits["train"].rows) == 1
