"""Reads the tasks that $PET_DATA_DIR holds, in it or in any `glue_data` or `superglue` folder below it."""

import pytest

from tests import glue, superglue
from tests.samples import dataset_of, read_jsonl


def lines_in(path):
    return len([line for line in path.read_bytes().split(b"\n") if line.strip()])


@pytest.mark.parametrize("task", glue.TASKS)
def test_the_original_download_loses_no_row(real_data, task):
    roots = [root for root in [real_data, *real_data.rglob("glue_data")] if any(root.glob("*/train.tsv"))]
    folder = roots[0] / glue.TASKS[task].folder if roots else None
    if folder is None or not folder.is_dir():
        pytest.skip(f"no original download of {task}")
    dataset = dataset_of(f"task={task}", f"data.dir={folder.parent}", "write_submission=true")
    counts = {name: len(split.rows) for name, split in dataset.splits.items()}
    header, suffix = int(task != "cola"), "_matched" if task == "mnli" else ""
    assert counts["train"] + counts["validation"] == lines_in(folder / "train.tsv") - header
    assert counts["validation"] == round(0.1 * (counts["train"] + counts["validation"]))
    assert counts["test"] == lines_in(folder / f"dev{suffix}.tsv") - header
    assert len(next(iter(dataset.unlabelled.values())).rows) == lines_in(folder / f"test{suffix}.tsv") - 1


@pytest.mark.parametrize("task", ["rte", "mrpc", "cola", "stsb", "cb", "copa", "wsc"])
def test_json_lines_lose_no_row(real_data, task):
    if not (real_data / task / "val.jsonl").exists():
        pytest.skip(f"no JSON Lines for {task}")
    splits = dataset_of(f"task={task}", f"data.dir={real_data}").splits
    assert [len(split.rows) for split in splits.values()] == [
        lines_in(real_data / task / f"{name}.jsonl") for name in ("train", "val", "test")
    ]


@pytest.mark.parametrize("task", superglue.FOLDERS)
def test_superglues_download_loses_no_row_and_its_spans_are_their_words(real_data, task):
    name = superglue.FOLDERS[task]
    if (folder := next(real_data.rglob(f"superglue/{name}"), None)) is None:
        pytest.skip(f"no original download of {task}")
    dataset = dataset_of(f"task={task}", f"data.dir={folder.parent}", "write_submission=true")
    train, validation, test = (split.rows for split in dataset.splits.values())
    assert [len(train) + len(validation), len(test), len(dataset.unlabelled[f"{name}.jsonl"].rows)] == [
        lines_in(folder / f"{split}.jsonl") for split in ("train", "val", "test")
    ]
    for row, given in zip(test, read_jsonl(folder / "val.jsonl"), strict=True) if task == "wsc" else ():
        phrases = [given["target"][f"span{number}_text"].lower() for number in (1, 2)]
        assert [row.text[start:end].lower() for _, start, end in row.inputs["spans"]] == phrases


def test_semeval_loses_no_row_and_splits_no_sentence(real_data):
    if not (real_data / "semeval14" / "train.seg").exists():
        pytest.skip("no SemEval-14")
    train, validation, test = (
        s.rows for s in dataset_of("task=semeval14", f"data.dir={real_data}").splits.values()
    )
    lines = [lines_in(real_data / "semeval14" / f"{name}.seg") for name in ("train", "test")]
    assert [3 * (len(train) + len(validation)), 3 * len(test)] == lines
    assert {row.text for row in train}.isdisjoint(row.text for row in validation)
