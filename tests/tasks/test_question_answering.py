import json
import re

import pandas as pd
import pytest

import pet
from pet.metrics import score
from tests.marked import job_of, questions
from tests.samples import dataset_of, quick_job, read_jsonl, write_jsonl

ROWS = questions("train", 60)


def listed(row):
    answers = row["answers"]
    return [
        {"text": a, "answer_start": b} for a, b in zip(answers["text"], answers["answer_start"], strict=True)
    ]


def nested(rows, **options):
    paragraphs = [
        {"qas": [{"question": row["question"], "id": "a", "answers": listed(row)}], "context": row["context"]}
        for row in rows
    ]
    return json.dumps({"version": "2", "data": [{"title": "a", "paragraphs": paragraphs}]}, **options)


FLAT = [row | {"answers": "".join(row["answers"]["text"])} for row in ROWS]
FILES = {
    "one_line.json": (nested(ROWS), []),
    "indented.json": (nested(ROWS, indent=1), []),
    "lists.json": (json.dumps([row | {"answers": listed(row)} for row in ROWS]), []),
    "objects.csv": (pd.DataFrame(ROWS).to_csv(index=False), []),
    "texts.csv": (pd.DataFrame(FLAT).to_csv(index=False), ["task.kind=question_answering"]),
}


def rows_in(path, *keys):
    return {
        name: [*split.rows]
        for name, split in dataset_of("task=custom", f"task.train={path}", *keys).splits.items()
    }


@pytest.fixture(scope="module")
def reader(model_folder, data_folder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("reader")
    job = [*quick_job(model_folder(), data_folder, folder / "runs"), *job_of(questions, folder / "rows")]
    keys = ["peft=full", "optimizer.lr=5e-3", "train.epochs=15", "train.eval_every=90", "model.dropout=0"]
    return pet.run(*job, *keys, "data.max_length=12")


@pytest.mark.parametrize("name", FILES)
def test_every_format_gives_the_same_rows(tmp_path, name):
    write_jsonl(tmp_path / "clean.jsonl", ROWS)
    (tmp_path / name).write_text(FILES[name][0])
    assert rows_in(tmp_path / name, *FILES[name][1]) == rows_in(tmp_path / "clean.jsonl")


def test_a_context_stays_in_one_split(tmp_path):
    write_jsonl(tmp_path / "a.jsonl", [row | {"question": f"w{n}"} for row in ROWS for n in range(4)])
    contexts = [{row.text_pair for row in rows} for rows in rows_in(tmp_path / "a.jsonl").values()]
    assert sum(map(len, contexts)) == len(set.union(*contexts))


def test_an_answer_that_is_not_at_its_offset_is_named_by_its_line(tmp_path, refusal):
    rows = [*ROWS, {"question": "last", "context": "a b c", "answers": {"text": ["b"], "answer_start": [4]}}]
    write_jsonl(tmp_path / "a.jsonl", rows)
    (tmp_path / "a.json").write_text(text := nested(rows, indent=1))
    line = text[: text.index('"last"')].count("\n") + 1
    for name, where in {"a.jsonl": "line 61", "a.json": f"line {line}, question 61"}.items():
        message = " ".join(refusal("task=custom", f"task.train={tmp_path / name}").split())
        assert f"{where}: the answer 'b' is not at 4, where 'c' is" in message


@pytest.mark.parametrize(
    ("prediction", "answers", "f1", "exact"),
    [
        ("The Eiffel  tower!", ["an eiffel tower"], 1, 1),
        ("in 1889 or 1889", ["1889", "March 1889 or so"], 0.5, 0),
        ("theatre", ["atre"], 0, 0),
        ("", [], 1, 1),
        ("Paris", [], 0, 0),
        ("", ["Paris", "."], 0, 0),
    ],
)
def test_the_metrics_are_squads(prediction, answers, f1, exact):
    found = score(["answer_f1", "exact_match"], [{"prediction": prediction, "label": answers}])
    assert found == {"answer_f1": f1, "exact_match": exact}


def test_it_learns_to_answer_and_to_abstain_through_windows(reader):
    stored = read_jsonl(reader.path / "predictions" / "test.jsonl")
    assert (reader.result["packed"], reader.result["truncated"]["test"]) == (True, 0)
    assert reader.result["lengths"]["test"]["max"] > 12
    assert [row["label"] for row in stored] == [row["answers"]["text"] for row in questions("test", 12)]
    assert [row["prediction"] for row in stored] == ["yes w0", "", ""] * 4


def test_an_answer_far_into_a_context_comes_with_its_offsets(reader):
    context = "w5 w6 w7 " * 20 + "yes w0 w8"
    [found] = pet.load(reader.path).predict([{"question": "w1", "context": context}])
    assert (found["prediction"], found["start"], found["end"], found["label"]) == ("yes w0", 180, 186, None)


def test_the_export_and_the_report_serve_it(reader, command, tmp_path, capsys):
    command("export", reader.path, tmp_path / "out", "--merge")
    exec(re.search("```python\n(.*?)```", (tmp_path / "out" / "README.md").read_text(), re.DOTALL)[1], {})
    assert capsys.readouterr().out.strip() in "Ada Lovelace was born in London."
    [table] = pet.compare(reader.path.parent).contests
    assert len(table.recommended_run.test.influence) == 12


def test_without_unanswerable_rows_it_always_answers(run, tmp_path):
    def answerable(split, count):
        return questions(split, 3 * count)[::3]

    finished = run(*job_of(answerable, tmp_path / "rows"), "train.epochs=0")
    assert all(row["prediction"] for row in read_jsonl(finished.path / "predictions" / "test.jsonl"))


def test_the_preset_reads_squads_download(tmp_path):
    (tmp_path / "squad").mkdir()
    (tmp_path / "squad" / "train-v1.1.json").write_text(nested(ROWS))
    (tmp_path / "squad" / "dev-v1.1.json").write_text(nested(questions("test", 7)))
    splits = dataset_of("task=squad", f"data.dir={tmp_path}").splits
    assert (len(splits["train"].rows) + len(splits["validation"].rows), len(splits["test"].rows)) == (60, 7)
