"""`pet predict`, `pet evaluate` and `pet.load`."""

import io
import json
import shutil
import subprocess
import sys
from itertools import count, islice

import openpyxl
import pytest
import torch

import pet
from pet.cli.main import main
from pet.shipping.outputs import output_to
from tests.samples import read_jsonl, saved_scores, scores, write_jsonl


def saved(run):
    return (run.path / "predictions" / "test.jsonl").read_text()


def pipe_in(monkeypatch, data):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))


def test_a_file_standard_input_and_output_all_give_the_runs_own_predictions(
    command, lora_run, test_file, tmp_path, monkeypatch
):
    assert command("predict", lora_run.path, test_file) == saved(lora_run)
    pipe_in(monkeypatch, test_file.read_bytes())
    assert command("predict", lora_run.path) == saved(lora_run)
    output = tmp_path / "new" / "out.jsonl"
    assert command("predict", lora_run.path, "--output", output, test_file) == ""
    assert output.read_text() == saved(lora_run)
    assert [path.name for path in output.parent.iterdir()] == ["out.jsonl"]


def test_rows_come_as_the_tasks_columns_as_text_and_text_pair_or_as_pairs(lora_run, test_file):
    model, rows = pet.load(lora_run), read_jsonl(test_file)
    pairs = [(row["sentence1"], row["sentence2"]) for row in rows]
    for given in (pairs, [{"text": first, "text_pair": second} for first, second in pairs]):
        predictions = model.predict(given)
        assert torch.equal(scores(predictions), saved_scores(lora_run))
        assert [(row["index"], row["label"]) for row in predictions] == [(n, None) for n in range(10)]
    assert model.labels == ["entailment", "not_entailment"]
    assert model.predict([]) == []
    torch.testing.assert_close(scores(model.predict(rows[::-1])), saved_scores(lora_run).flip(0))


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ("yes w1", r"write \[row\]"),
        ([("yes", "w1"), 7], r"rows\[1\] must be a dict"),
        (["yes w1"], r"rows\[0\].*sentence2"),
        ([{"first": "yes", "second": "w1"}], r"rows\[0\].*sentence1"),
    ],
)
def test_rows_of_another_shape_are_refused(lora_run, rows, expected):
    with pytest.raises(pet.UserError, match=expected):
        pet.load(lora_run).predict(rows)


def test_only_one_window_is_read_ahead(lora_run):
    numbers = count()
    endless = ((f"w{number % 40}", "yes") for number in numbers)
    assert len(list(islice(pet.load(lora_run).stream(endless), 20))) == 20
    assert next(numbers) == 256


def test_loading_leaves_the_callers_random_numbers_alone(lora_run):
    state = torch.get_rng_state()
    pet.load(lora_run)
    assert torch.equal(torch.get_rng_state(), state)


def test_a_bad_line_is_named_and_the_rows_before_it_are_not_lost(
    command, lora_run, test_file, tmp_path, monkeypatch
):
    bad, output = tmp_path / "bad.jsonl", tmp_path / "out.jsonl"
    bad.write_bytes(test_file.read_bytes() + b'{"sentence1": \n')
    assert "bad.jsonl, line 11" in command("predict", lora_run.path, bad, "-o", output, status=2)
    assert list(tmp_path.iterdir()) == [bad], "a file is checked before any work is done"

    pipe_in(monkeypatch, bad.read_bytes())
    message = command("predict", lora_run.path, "-o", output, status=2)
    assert "standard input, line 11" in message
    assert "out.jsonl.partial" in message
    assert (tmp_path / "out.jsonl.partial").read_text() == saved(lora_run)
    assert not output.exists()


def test_a_json_output_is_one_document_even_when_cut_short(
    command, lora_run, test_file, tmp_path, monkeypatch
):
    expected = read_jsonl(lora_run.path / "predictions" / "test.jsonl")
    command("predict", lora_run.path, test_file, "-o", tmp_path / "whole.json")
    assert json.loads((tmp_path / "whole.json").read_text()) == expected
    pipe_in(monkeypatch, test_file.read_bytes() + b"{broken\n")
    command("predict", lora_run.path, "-o", tmp_path / "cut.json", status=2)
    assert json.loads((tmp_path / "cut.json.partial").read_text()) == expected


def test_no_predictions_are_an_empty_json_list(tmp_path):
    with output_to(str(tmp_path / "none.json"), [], None, None):
        pass
    assert json.loads((tmp_path / "none.json").read_text()) == []


def test_truncated_rows_and_unknown_labels_are_reported(lora_run, tmp_path, capsys):
    rows = [{"text": "w1 " * 40, "text_pair": "w2"}, {"text": "yes", "text_pair": "w2", "label": "maybe"}]
    write_jsonl(tmp_path / "rows.jsonl", rows)
    assert main(["predict", str(lora_run.path), str(tmp_path / "rows.jsonl")]) == 0
    printed = capsys.readouterr()
    assert "32 tokens: 1 of 2 rows" in printed.err
    assert "line 2" in printed.err
    assert [json.loads(line)["label"] for line in printed.out.splitlines()] == [None, None]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("predict {run} {tmp}/none.jsonl", "There is no file"),
        ("predict {run} {file} --output {tmp}/out.parquet", ".tsv, .xlsx and .txt"),
        ("predict {run} {file} --output {file}", "would overwrite"),
        ("predict {run} {file} --output {tmp}", "is a folder"),
        ("predict {tmp}/none {file}", "There is no run folder"),
        ("predict {run}/.. {file}", "Name one of the runs in it"),
        ("predict", "pet predict --help"),
        ("predcit {run}", "Did you mean predict?"),
        ("evaluate {run} --split tset", "Did you mean test?"),
        ("evaluate {run} {file} --split test", "can't go with a file"),
        ("evaluate {run}/artifact", "Give a file of labelled rows"),
    ],
)
def test_mistakes_are_explained(command, lora_run, test_file, tmp_path, arguments, expected):
    filled = [word.format(run=lora_run.path, file=test_file, tmp=tmp_path) for word in arguments.split()]
    assert expected in command(*filled, status=2)


def test_evaluate_gives_the_runs_own_metrics(command, lora_run, test_file):
    metrics = lora_run.result["metrics"]
    assert json.loads(command("evaluate", lora_run.path)) == pytest.approx(metrics["test"])
    assert json.loads(command("evaluate", lora_run.path, test_file)) == pytest.approx(metrics["test"])
    validation = command("evaluate", lora_run.path, "--split", "validation")
    assert json.loads(validation) == pytest.approx(metrics["validation"])
    assert pet.load(lora_run).evaluate(read_jsonl(test_file)) == pytest.approx(metrics["test"])


def test_evaluate_needs_rows_with_labels(command, lora_run, tmp_path):
    write_jsonl(tmp_path / "rows.jsonl", [{"text": "yes", "text_pair": "w1"}])
    assert "line 1: the row has no label" in command(
        "evaluate", lora_run.path, tmp_path / "rows.jsonl", status=2
    )
    with pytest.raises(pet.UserError, match="no rows"):
        pet.load(lora_run).evaluate([])


def test_a_capped_regression_run_finds_its_rows_again_after_they_have_moved(
    command, run, data_folder, tmp_path
):
    data = shutil.copytree(data_folder, tmp_path / "data")
    finished = run("task=stsb", f"data.dir={data}", "data.max_eval_rows=6")
    moved = data.rename(tmp_path / "moved")
    assert "--data-dir" in command("evaluate", finished.path, status=2)
    printed = command("evaluate", finished.path, "--data-dir", moved)
    assert json.loads(printed) == pytest.approx(finished.result["metrics"]["test"])

    file = moved / "stsb" / "test.jsonl"
    write_jsonl(file, [row | {"label": 2} for row in read_jsonl(file)])
    assert "not those that the run had" in command("evaluate", finished.path, "--data-dir", moved, status=2)


@pytest.mark.thorough
def test_a_reader_that_stops_early_gets_no_traceback(lora_run, test_file, tmp_path):
    write_jsonl(tmp_path / "many.jsonl", read_jsonl(test_file) * 500)
    arguments = [sys.executable, "-m", "pet", "predict", lora_run.path, tmp_path / "many.jsonl"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        first = json.loads(saved(lora_run).splitlines()[0])
        assert json.loads(process.stdout.readline()) == first | {"scores": pytest.approx(first["scores"])}
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == ("", 141)


def test_an_output_is_never_the_input_or_a_file_of_the_run(command, copy, test_file, tmp_path, monkeypatch):
    rows, book = shutil.copy(test_file, tmp_path / "out.jsonl.partial"), openpyxl.Workbook()
    book.create_sheet("budget")
    book.save(tmp_path / "book.xlsx")
    refused = {
        "the rows to predict": rows,
        "a file of a run": copy / "result.json",
        "of a run": copy / "artifact" / "head.safetensors",
        "the run's own data": test_file.with_name("train.jsonl"),
        "'budget'": tmp_path / "book.xlsx",
    }
    before = {path: path.read_bytes() for path in refused.values()}
    for reason, path in refused.items():
        assert reason in command("predict", copy, rows, "-o", path, status=2)
    with rows.open() as redirected:
        monkeypatch.setattr("sys.stdin", redirected)
        assert "the rows to predict" in command("predict", copy, "-o", rows, status=2)
    command("predict", copy, rows, "-o", tmp_path / "out.jsonl")
    assert {path: path.read_bytes() for path in before} == before


def test_a_linked_output_changes_only_when_it_is_whole(command, lora_run, test_file, tmp_path, monkeypatch):
    (target := tmp_path / "target.jsonl").write_text("earlier")
    (link := tmp_path / "link.jsonl").symlink_to(target)
    pipe_in(monkeypatch, test_file.read_bytes() + b"{broken\n")
    command("predict", lora_run.path, "-o", link, status=2)
    assert target.read_text() == "earlier"
    command("predict", lora_run.path, test_file, "-o", link)
    assert (link.is_symlink(), target.read_text()) == (True, saved(lora_run))


def test_a_full_disk_is_named(command, lora_run, test_file):
    assert "the disk is full" in command("predict", lora_run.path, test_file, "-o", "/dev/full", status=1)
