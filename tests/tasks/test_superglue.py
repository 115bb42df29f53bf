import pytest

from pet import UserError
from pet.data.rows import Row
from pet.tasks import load_task
from tests import superglue
from tests.samples import config_of, dataset_of, make_tokenizer, read_jsonl, write_jsonl

every_task = pytest.mark.parametrize("task", superglue.FOLDERS)


def span_texts(row):
    return [(row.text, row.text_pair)[side][start:end] for side, start, end in row.inputs.get("spans", ())]


@every_task
def test_every_source_gives_the_same_rows(task, tmp_path):
    sources = [
        f"data.dir={superglue.write_download(tmp_path / 'download', task)}",
        f"task.source.hub={superglue.write_hub(tmp_path / 'hub', task)}",
        f"data.dir={superglue.write_export(tmp_path, task)}",
    ]
    download, *others = (dataset_of(f"task={task}", source, "write_submission=true") for source in sources)
    for other in others:
        for part in ("splits", "unlabelled"):
            assert [s.rows for s in getattr(other, part).values()] == [
                s.rows for s in getattr(download, part).values()
            ]
    test, given = download.splits["test"], superglue.rows_of(task, "val")
    assert (test.origin, download.warnings) == ("official dev set", [])
    assert test.rows.labels == [number % (3 if task == "cb" else 2) for number in range(6)]
    if task == "copa":
        assert [row.text for row in test.rows[1:3]] == [
            f"{given[1]['premise']} because",
            f"{given[2]['premise']} so",
        ]
    spans = {"wic": ["yes", "yes"], "wsc": [given[0].get("target", {}).get("span1_text", "").lower(), "no"]}
    assert span_texts(test.rows[0]) == spans.get(task, [])


@pytest.mark.parametrize(
    ("task", "answers"),
    [
        ("cb", ["entailment", "contradiction", "neutral"]),
        ("copa", [0, 1]),
        ("wsc", ["False", "True"]),
        ("wic", ["false", "true"]),
        ("boolq", ["false", "true"]),
    ],
)
def test_a_submission_has_superglues_format(run, command, tmp_path, task, answers):
    root = superglue.write_download(tmp_path / "download", task)
    finished = run(f"task={task}", f"data.dir={root}", "write_submission=true", "hardware.packing=true")
    name, labels = superglue.FOLDERS[task], config_of(f"task={task}").task.labels
    command("predict", finished.path, root / name / "test.jsonl", "-o", tmp_path / "out.jsonl")
    assert read_jsonl(finished.path / "submission" / f"{name}.jsonl") == [
        {"idx": 100 + row["index"], "label": answers[labels.index(row["prediction"])]}
        for row in read_jsonl(tmp_path / "out.jsonl")
    ]


@pytest.mark.parametrize(
    ("index", "phrase", "start", "marked", "warning"),
    [
        (4, "IT", 15, "it", None),
        (0, "the  Bit", 0, "The bit", None),
        (3, "it", 15, "it", "not at its index"),
        (2, "fits", 8, "fit", "not in the text"),
    ],
)
def test_a_wsc_span_is_found_near_its_index(tmp_path, index, phrase, start, marked, warning):
    root = superglue.write_download(tmp_path, "wsc")
    target = {"span1_index": index, "span1_text": phrase, "span2_index": 6, "span2_text": "it"}
    write_jsonl(
        root / "WSC" / "val.jsonl",
        [{"text": "The bit fit in it, so it held.", "target": target, "label": True}],
    )
    dataset = dataset_of("task=wsc", f"data.dir={root}")
    [row] = dataset.splits["test"].rows
    assert [*map(tuple, row.inputs["spans"])] == [(0, start, start + len(marked)), (0, 22, 24)]
    assert len(dataset.warnings) == (1 if warning else 0)
    assert all(warning in text and "val.jsonl, line 1" in text for text in dataset.warnings)


def test_truncation_keeps_the_spans_and_what_is_nearest_to_them_or_else_refuses():
    task, tokenizer = load_task(config_of("task=wsc").task), make_tokenizer()
    text = " ".join(f"w{number}" for number in range(10, 40))
    spans = ((0, text.index("w15"), text.index(" w17")), (0, text.index("w36"), text.index(" w37")))
    row = Row({"text": text, "spans": spans}, label=0)
    encoding = task.encode(tokenizer, [row], max_length=9)
    kept = tokenizer.convert_ids_to_tokens(encoding["input_ids"][0])
    assert kept == "[CLS] w14 w15 w16 w17 w35 w36 w37 [SEP]".split()
    assert list(encoding["in_span_0"][0]) == [0, 0, 1, 1, 0, 0, 0, 0, 0]
    assert list(encoding["in_span_1"][0]) == [0, 0, 0, 0, 0, 0, 1, 0, 0]
    assert encoding["truncated"] == [True]
    assert task.encode(tokenizer, [row], max_length=32)["truncated"] == [False]
    with pytest.raises(UserError, match=r"would cut a marked span .* data\.max_length=5 or more"):
        task.encode(tokenizer, [row], max_length=4)
