import csv
import json
import re

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from seqeval import metrics as seqeval

import pet
from pet.data.tokens import Tokens
from pet.data.windows import in_windows
from pet.metrics import is_collapsed, score
from pet.tasks.token_classification import TaggedTokens
from tests.marked import as_conll, job_of, sentences
from tests.samples import WORDS, make_tokenizer, quick_job, read_jsonl, tasks_and_dataset, write_jsonl

ROWS = sentences("train", 60)


def with_spans(row):
    text = " ".join(row["tokens"])
    kinds = {"yes w0": "good", "no": "bad"}
    return text, [(*found.span(), kinds[found[0]]) for found in re.finditer("yes w0|no", text)]


def as_lines(make):
    return "".join(json.dumps(make(*with_spans(row))) + "\n" for row in ROWS)


def studio(spans):
    return [{"start": start, "end": end, "labels": [kind]} for start, end, kind in spans]


def numbered(template):
    rows = (enumerate(zip(row["tokens"], row["tags"], strict=True), start=1) for row in ROWS)
    return "".join(
        "# text = a b\n" + "".join(template.format(n, word, tag) for n, (word, tag) in row) + "\n"
        for row in rows
    )


FILES = {
    "a.conll": as_conll(ROWS),
    "tab_between.conll": as_conll(ROWS, gap="\t\n").replace("\n", "\r\n").rstrip(),
    "eng.train": "-DOCSTART- -X- -X- O\n\n" + as_conll(ROWS, " NN B-NP "),
    "header.tsv": "Token\tNER_tag\n" + as_conll(ROWS),
    "nested.tsv": numbered("{}\t{}\t{}\tO\n"),
    "a.conllu": numbered("{0}\t{1}\t_\t{2}\t_\t_\t0\troot\t_\t_\n").replace(
        "\n1\t", "\n1-2\tab" + "\t_" * 8 + "\n1\t"
    ),
    "lists.csv": pd.DataFrame(ROWS).to_csv(index=False),
    "strings.csv": pd.DataFrame(ROWS).map(" ".join).set_axis(["text", "labels"], axis=1).to_csv(index=False),
    "doccano.jsonl": as_lines(lambda text, spans: {"id": 1, "text": text, "label": spans}),
    "spacy.jsonl": as_lines(lambda text, spans: [text, {"entities": spans}]),
    "prodigy.jsonl": as_lines(
        lambda text, spans: (
            {"text": text, "_task_hash": 1, "answer": "accept"}
            | ({"spans": [{"start": a, "end": b, "label": kind} for a, b, kind in spans]} if spans else {})
        )
    ),
    "studio_short.jsonl": as_lines(
        lambda text, spans: {"text": text, "annotation_id": 1} | ({"label": studio(spans)} if spans else {})
    ),
    "studio.jsonl": as_lines(
        lambda text, spans: {
            "data": {"text": text},
            "annotations": [{"result": [{"value": v} for v in studio(spans)]}],
        }
    ),
    "spans.csv": pd.DataFrame(map(with_spans, ROWS), columns=["text", "entities"]).to_csv(index=False),
}


def read(path, *keys):
    tasks, dataset = tasks_and_dataset("task=custom", f"task.train={path}", *keys)
    return tasks[0], {name: [*split.rows] for name, split in dataset.splits.items()}


@pytest.fixture(scope="module")
def tagger(model_folder, data_folder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tagger")
    job = [*quick_job(model_folder(), data_folder, folder / "runs"), *job_of(sentences, folder / "rows")]
    return pet.run(
        *job,
        "peft=full",
        "optimizer.lr=5e-3",
        "train.epochs=15",
        "train.eval_every=90",
        "model.dropout=0",
        "data.max_length=10",
    )


@pytest.mark.parametrize("name", FILES)
def test_every_format_gives_the_same_rows(tmp_path, name):
    write_jsonl(tmp_path / "clean.jsonl", ROWS)
    (tmp_path / name).write_bytes(FILES[name].encode())
    task, splits = read(tmp_path / name)
    assert (task.config.kind, task.config.metric) == ("token_classification", "entity_f1")
    assert task.names == ["O", "B-bad", "I-bad", "B-good", "I-good"]
    assert splits == read(tmp_path / "clean.jsonl")[1]


def test_a_hash_sign_is_a_word_and_other_tags_are_scored_by_word(tmp_path):
    rows = [
        {"tokens": ["#", "#a", *row["tokens"]], "tags": ["SYM", "X", *"N" * len(row["tags"])]} for row in ROWS
    ]
    (tmp_path / "pos.txt").write_text(as_conll(rows, " "))
    task, splits = read(tmp_path / "pos.txt", "task.kind=token_classification")
    assert (task.names, task.metrics) == (["N", "SYM", "X"], ["word_accuracy"])
    assert all(row.text.startswith("# #a ") for row in splits["train"])


def test_a_list_of_classes_beside_the_words_is_no_list_of_tags(tmp_path):
    rows = [{"text": " ".join(row["tokens"]), "tokens": row["tokens"]} for row in ROWS]
    write_jsonl(tmp_path / "a.jsonl", [row | {"labels": ["ab"[n % 2]]} for n, row in enumerate(rows)])
    assert read(tmp_path / "a.jsonl")[0].config.kind == "multilabel"


def test_spans_beside_a_column_of_classes_are_not_the_labels(tmp_path):
    rows = [{"text": text, "entities": spans} for text, spans in map(with_spans, ROWS)]
    write_jsonl(path := tmp_path / "a.jsonl", [row | {"label": "ab"[n % 2]} for n, row in enumerate(rows)])
    assert read(path)[0].config.kind == "classification"
    assert read(path, "task.label=entities")[0].config.kind == "token_classification"


def test_numbered_tags_need_their_names(tmp_path, refusal):
    names = ["O", "B-bad", "I-bad", "B-good", "I-good"]
    write_jsonl(tmp_path / "a.jsonl", [row | {"tags": [*map(names.index, row["tags"])]} for row in ROWS])
    write_jsonl(tmp_path / "clean.jsonl", ROWS)
    assert "task.labels=[O," in refusal("task=custom", f"task.train={tmp_path / 'a.jsonl'}")
    assert (
        read(tmp_path / "a.jsonl", f"task.labels=[{','.join(names)}]")[1] == read(tmp_path / "clean.jsonl")[1]
    )


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"text": ["a", "b"], "label": ["O"]}, "2 words and 1 tags"),
        ({"text": ["a", "b"], "label": ["O", "0"]}, "word 2 has the unknown label '0'"),
        ({"text": "a b c", "label": [[0, 3, "good"], [2, 5, "bad"]]}, "'a b' and 'b c' overlap"),
        ({"text": "a b", "label": [[2, 4, "good"]]}, "leaves the text"),
        ({"text": "a b", "label": [{"start": 0, "end": 1, "label": "good", "text": "b"}]}, "'b' is not at 0"),
        ({"text": "a b", "label": [[0, 1]]}, "lacks a start, an end or one type"),
    ],
)
def test_a_bad_row_is_named_by_its_line(tmp_path, refusal, row, message):
    (path := tmp_path / "a.jsonl").write_text(FILES["doccano.jsonl"] + json.dumps(row))
    assert re.search(f"line 61: .*{message}", " ".join(refusal("task=custom", f"task.train={path}").split()))


def test_a_word_without_a_tag_is_named_by_its_line(tmp_path, refusal):
    (path := tmp_path / "a.txt").write_text("a\tO\nb\n\n" + as_conll(ROWS))
    assert "line 2: expected 2 fields" in " ".join(refusal("task=custom", f"task.train={path}").split())


@pytest.mark.filterwarnings("ignore")
@given(
    st.lists(
        st.lists(
            st.tuples(*[st.sampled_from(["O", *(f"{a}-{b}" for a in "BIES" for b in "xy")])] * 2), min_size=1
        ),
        min_size=1,
    )
)
def test_the_entity_metrics_are_seqevals(pairs):
    labels, predictions = ([[pair[side] for pair in row] for row in pairs] for side in (0, 1))
    rows = [{"label": a, "prediction": b} for a, b in zip(labels, predictions, strict=True)]
    names = {
        "entity_f1": "f1",
        "entity_precision": "precision",
        "entity_recall": "recall",
        "word_accuracy": "accuracy",
    }
    theirs = {name: getattr(seqeval, f"{own}_score")(labels, predictions) for name, own in names.items()}
    assert score(names, rows) == pytest.approx(theirs)


def test_finding_no_entity_at_all_is_a_collapse():
    rows = [{"label": row["tags"], "prediction": ["O"] * len(row["tags"]), "tokens": 1} for row in ROWS]
    assert is_collapsed(rows)
    assert not is_collapsed([row | {"prediction": row["label"]} for row in rows])


@given(st.integers(1, 40), st.integers(0, 12), st.integers(5, 20))
def test_windows_read_each_token_once_and_fit(words, asked, length):
    tokenizer, question = make_tokenizer(), " ".join(["yes"] * asked) or None
    windows = in_windows(tokenizer, " ".join(WORDS[2 : 2 + words]), length, question)
    tokens = Tokens.of({name: [column] for name, column in windows.columns.items()})
    assert (
        tokenizer.convert_ids_to_tokens(tokens.row(0)["input_ids"][windows.is_read].tolist())
        == WORDS[2 : 2 + words]
    )
    assert max(tokens.size_of(0).sequences) <= length


def test_words_that_share_a_token_or_have_none_still_get_a_tag(tmp_path):
    write_jsonl(tmp_path / "a.jsonl", ROWS)
    task, _ = read(tmp_path / "a.jsonl")
    # The words 0 and 2 have no token, and the word 1 has two.
    output = TaggedTokens([3, 0, 1], [1.0] * 3, [0.0] * 3, [1, 1, 3], words=4)
    assert task.prediction(output, None)["prediction"] == ["O", "B-good", "I-good", "B-bad"]


def test_it_learns_and_stores_a_list_of_tags(tagger):
    stored = read_jsonl(tagger.path / "predictions" / "test.jsonl")
    assert tagger.result["packed"]
    assert tagger.result["metrics"]["test"]["entity_f1"] == 1
    assert [row["prediction"] for row in stored] == [row["label"] for row in stored]
    assert [row["label"] for row in stored] == [row["tags"] for row in sentences("test", 12)]


def test_raw_text_of_any_length_gives_entities_with_offsets(tagger, command, tmp_path):
    text = "w3  no w4 " + "w5 w6 w7 " * 30 + "yes w0"
    (tmp_path / "new.txt").write_text(f"{text}\nw3 w4\n")
    first, second = map(json.loads, command("predict", tagger.path, tmp_path / "new.txt").splitlines())
    found = [(text[each["start"] : each["end"]], each["text"], each["type"]) for each in first["entities"]]
    assert found == [("no", "no", "bad"), ("yes w0", "yes w0", "good")]
    assert (len(first["prediction"]), second["words"], second["entities"]) == (95, ["w3", "w4"], [])
    command("predict", tagger.path, tmp_path / "new.txt", "-o", tmp_path / "out.csv")
    with (tmp_path / "out.csv").open() as file:
        assert next(csv.DictReader(file))["prediction"] == "no (bad); yes w0 (good)"


def test_a_text_with_windows_has_one_vector(tagger):
    assert pet.load(tagger.path).embed(["w3 " * 40, "w4"]).shape == (2, 32)


def test_a_metric_of_ones_own_gets_the_lists_of_tags(run, tmp_path):
    keys = ["task.metric=seqeval.metrics.f1_score", "train.epochs=0"]
    metrics = run(*job_of(sentences, tmp_path / "rows"), *keys).result["metrics"]["test"]
    assert metrics["seqeval.metrics.f1_score"] == pytest.approx(metrics["entity_f1"])


def test_a_file_in_another_format_can_be_evaluated(tagger, command, tmp_path):
    (tmp_path / "a.conll").write_text(as_conll(sentences("test", 12)))
    metrics = json.loads(command("evaluate", tagger.path, tmp_path / "a.conll"))
    assert metrics == pytest.approx(tagger.result["metrics"]["test"])


def test_the_export_runs_in_transformers_pipeline(tagger, command, tmp_path, capsys):
    from transformers import pipeline

    command("export", tagger.path, tmp_path / "out", "--merge")
    found = pipeline("token-classification", model=str(tmp_path / "out"), aggregation_strategy="simple")(
        "w3 yes w0 w4"
    )
    assert [(each["entity_group"], each["start"], each["end"]) for each in found] == [("good", 3, 9)]
    exec(re.search("```python\n(.*?)```", (tmp_path / "out" / "README.md").read_text(), re.DOTALL)[1], {})
    assert capsys.readouterr().out.startswith("[")


@pytest.mark.thorough
def test_the_report_has_each_type_and_mistakes_in_context(sweep, study, tmp_path):
    sweep(*job_of(sentences, tmp_path / "rows"), "seed=0,1", "task.metric=loss")
    report = (study / "report.md").read_text()
    assert re.search(r"\| type +\| +precision.*\n.*\n\| bad .* 4 \|\n\| good .* 4 \|", report)
    assert re.search(r"\| label +\| prediction +\| in context.*\n.*\n.*\\\[\w+", report)
    assert "can't be judged" not in report


def test_the_presets_read_the_real_files(real_data):
    _, dataset = tasks_and_dataset("task=wnut17", f"data.dir={real_data}")
    assert [len(split.rows) for split in dataset.splits.values()] == [3394, 1009, 1287]
