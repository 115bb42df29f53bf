import pytest

from pet import UserError
from tests import glue
from tests.samples import config_of, dataset_of, learnable_rows, write_jsonl


@pytest.mark.parametrize("task", glue.TASKS)
def test_every_source_gives_the_same_rows(task, tmp_path):
    hub = glue.write_hub(tmp_path / "hub", task)
    sources = [
        f"task.source.hub={hub}",
        f"data.dir={hub}",
        f"data.dir={glue.write_download(tmp_path / 'download', task)}",
        f"data.dir={glue.write_jsonl_export(tmp_path / 'export', task)}",
    ]
    datasets = [dataset_of(f"task={task}", source, "write_submission=true") for source in sources]
    rows = [{name: split.rows for name, split in dataset.splits.items()} for dataset in datasets]
    assert all(other == rows[0] for other in rows)
    assert all(dataset.unlabelled == datasets[0].unlabelled for dataset in datasets[:3])

    made = glue.splits(task)
    pairs = len(glue.TASKS[task].hub_columns) == 2
    expected = {
        split: [(a, b if pairs else None, label) for a, b, label in part] for split, part in made.items()
    }
    read = {name: [(row.text, row.text_pair, row.label) for row in part] for name, part in rows[0].items()}
    assert sorted(read["train"] + read["validation"]) == sorted(expected["train"])
    assert len(read["validation"]) == 6
    assert read["test"] == expected.get("validation", expected.get("validation_matched"))
    assert read.get("test_mismatched") == expected.get("validation_mismatched")
    assert datasets[0].splits["test"].origin == "official dev set"


@pytest.mark.parametrize("task", glue.TASKS)
def test_labels_have_the_hubs_names_and_order(task):
    assert config_of(f"task={task}").task.labels == glue.TASKS[task].labels


def test_banking77_takes_its_classes_from_its_authors_files_or_from_the_hub(tmp_path):
    import datasets

    names, (files, hub) = ["arrival", "fee", "pin"], (tmp_path / "banking77", tmp_path / "hub")
    files.mkdir()
    for split, count in (("train", 60), ("test", 9)):
        rows = [{"text": f"Well, {split} query {n}?", "label": n % 3} for n in range(count)]
        lines = (f'"{row["text"]}",{names[row["label"]]}\n' for row in rows)
        (files / f"{split}.csv").write_text("text,category\n" + "".join(lines))
        table = datasets.Dataset.from_list(rows).cast_column("label", datasets.ClassLabel(names=names))
        table.to_parquet(hub / "data" / f"{split}-00000-of-00001.parquet")
    ours, theirs = (
        dataset_of("task=banking77", key) for key in (f"data.dir={tmp_path}", f"task.source.hub={hub}")
    )
    assert [len(split.rows) for split in ours.splits.values()] == [54, 6, 9]
    assert [row.label for row in ours.splits["test"].rows] == [0, 1, 2] * 3
    assert [split.rows for split in ours.splits.values()] == [split.rows for split in theirs.splits.values()]


def test_a_copy_that_numbers_classes_differently_is_read_by_name(tmp_path, monkeypatch):
    monkeypatch.setitem(
        glue.TASKS, "rte", glue.TASKS["rte"]._replace(labels=["not_entailment", "entailment"])
    )
    test = dataset_of("task=rte", f"task.source.hub={glue.write_hub(tmp_path, 'rte')}").splits["test"].rows
    assert [row.label for row in test] == [1 - label for *_, label in glue.splits("rte")["validation"]]


def test_the_official_test_set_is_never_scored_even_where_it_has_labels(tmp_path):
    root = glue.write_download(tmp_path, "mrpc")
    (root / "MRPC" / "test.tsv").write_bytes((root / "MRPC" / "train.tsv").read_bytes())
    dataset = dataset_of("task=mrpc", f"data.dir={root}", "write_submission=true")
    assert len(dataset.splits["test"].rows) == 9
    assert [row.label for row in dataset.unlabelled["MRPC.tsv"].rows] == [None] * 60


def test_three_labelled_splits_are_used_as_given(data_folder):
    for folder in (data_folder, data_folder / "rte"):
        for name, split in dataset_of("task=rte", f"data.dir={folder}").splits.items():
            written = learnable_rows("rte", name, {"train": 44, "validation": 12, "test": 10}[name])
            assert [row.text for row in split.rows] == [row["sentence1"] for row in written]


def test_a_missing_validation_set_is_cut_from_train_and_never_from_test(tmp_path):
    write_jsonl(tmp_path / "rte" / "train.jsonl", learnable_rows("rte", "train", 40))
    write_jsonl(tmp_path / "rte" / "test.jsonl", learnable_rows("rte", "test", 7))
    splits = dataset_of("task=rte", f"data.dir={tmp_path}").splits
    assert {name: len(split.rows) for name, split in splits.items()} == {
        "train": 36,
        "validation": 4,
        "test": 7,
    }


@pytest.mark.parametrize(
    ("task", "line", "expected"),
    [
        ("rte", b'{"sentence1": "a", "sentence2": ', "not valid JSON"),
        ("rte", b'["a", "b"]', "one JSON object"),
        ("rte", b'{"sentence1": "a", "label": 0}', "expected 'sentence1' and 'sentence2'"),
        ("rte", b'{"sentence1": "a", "sentence2": null, "label": 0}', "'sentence2' must be text"),
        ("rte", b'{"sentence1": "a", "sentence2": "\\ud83d", "label": 0}', "surrogate"),
        ("rte", b'{"sentence1": "caf\xe9", "sentence2": "b", "label": 0}', "not UTF-8"),
        ("rte", b'{"sentence1": "a", "sentence2": "b"}', "expected 'label'"),
        ("rte", b'{"sentence1": "a", "sentence2": "b", "label": null}', "the label is empty"),
        ("rte", b'{"sentence1": "a", "sentence2": "b", "label": "maybe"}', "'maybe'. Use one of entailment,"),
        (
            "rte",
            b'{"sentence1": "a", "sentence2": "b", "label": 2}',
            "not_entailment, or its number from 0 to 1.",
        ),
        ("rte", b'{"sentence1": "a", "sentence2": "b", "label": -1}', "hidden"),
        ("rte", b'{"sentence1": "a", "sentence2": "b", "label": true}', "unknown label True"),
        ("stsb", b'{"sentence1": "a", "sentence2": "b", "label": "high"}', "not a finite number"),
        ("stsb", b'{"sentence1": "a", "sentence2": "b", "label": Infinity}', "not a finite number"),
        ("stsb", b'{"sentence1": "a", "sentence2": "b", "label": -1}', "hidden"),
    ],
)
@pytest.mark.parametrize("split", ["train", "test"])
def test_a_bad_line_is_named_by_file_and_number(tmp_path, task, line, expected, split):
    for name in ("train", "validation", "test"):
        write_jsonl(tmp_path / task / f"{name}.jsonl", learnable_rows(task, name, 2))
    path = tmp_path / task / f"{split}.jsonl"
    path.write_bytes(path.read_bytes() + b"\n" + line)
    with pytest.raises(UserError) as error:
        dataset_of(f"task={task}", f"data.dir={tmp_path}")
    assert str(error.value).startswith(f"{path}, line 4: ")
    assert expected in str(error.value)


def test_a_tsv_line_with_a_field_missing_is_named(tmp_path):
    path = glue.write_download(tmp_path, "rte") / "RTE" / "dev.tsv"
    path.write_text(path.read_text() + "9\tonly one text\tentailment\n")
    with pytest.raises(UserError, match=r"dev\.tsv, line 11: expected 4 fields .* found 3"):
        dataset_of("task=rte", f"data.dir={tmp_path}")


def test_a_column_that_the_user_names_must_exist(refusal):
    assert "expected 'body' and 'sentence2'" in refusal("task.text=body")


def test_missing_data_is_refused_and_never_replaced(refusal, tmp_path):
    assert "no data folder" in refusal(f"data.dir={tmp_path / 'nowhere'}")
    assert "no folder for task=cola. Give it cola/train.jsonl" in refusal("task=cola")
    (tmp_path / "rte").mkdir()
    assert "has no training file" in refusal(f"data.dir={tmp_path}")
    (tmp_path / "rte" / "train.jsonl").touch()
    assert "train.jsonl has no rows" in refusal(f"data.dir={tmp_path}")
    write_jsonl(tmp_path / "rte" / "train.jsonl", learnable_rows("rte", "train", 20))
    assert "has no validation set" in refusal(f"data.dir={tmp_path}")
    for name in ("dev", "val"):
        (tmp_path / "rte" / f"{name}.jsonl").touch()
    assert "both the validation set" in refusal(f"data.dir={tmp_path}")
