"""`pet predict` and `pet evaluate` on the files that users have."""

import csv
import io
import json
import shutil
import sys

import pytest
from openpyxl import load_workbook

import pet
from tests.samples import quick_job
from tests.tables import custom, grid, tickets, write_csv, write_xlsx

ROWS = [{"Réf": f"{n:03}", "Body": row["text"], "Team": row["label"]} for n, row in enumerate(tickets(40))]
FORMULAS = ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", "\t=1"]


@pytest.fixture(scope="module")
def own_run(model_folder, data_folder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("own")
    job = quick_job(model_folder(), data_folder, folder)
    return pet.run(*job, *custom(write_csv(folder / "t.csv", ROWS)), "task.label=Team")


def lines(printed):
    return [json.loads(line) for line in printed.splitlines()]


def test_every_format_and_plain_text_give_the_same_from_a_file_or_a_pipe(
    command, own_run, tmp_path, monkeypatch
):
    rows = [{"body": f"{row['Body']}, w1; w2", "team": row["Team"]} for row in ROWS[:5]]
    model = pet.load(own_run)
    expected = [row["scores"] for row in model.predict(rows)]
    (plain := tmp_path / "plain.txt").write_text("".join(f"{row['body']}\r\n\r\n" for row in rows))
    (labelled := tmp_path / "labelled.txt").write_text(
        "".join(f"{row['body']}\t{row['team']}\n" for row in rows)
    )
    tables = [
        write_csv(tmp_path / "a.csv", rows, "utf-16", delimiter=";"),
        write_xlsx(tmp_path / "a.xlsx", Notes=[["none"]], Rows=[["New tickets"], *grid(rows)]),
    ]
    alone = write_csv(tmp_path / "alone.csv", [{"text": row["body"]} for row in rows], delimiter=";")
    titled = write_xlsx(tmp_path / "titled.xlsx", Rows=[["New"], ["Body"], *([row["body"]] for row in rows)])
    for path in [*tables, alone, titled, plain]:
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(path.read_bytes())))
        for source in (path, "-"):
            assert [row["scores"] for row in lines(command("predict", own_run.path, source))] == expected
    for path in [*tables, labelled]:
        assert json.loads(command("evaluate", own_run.path, path)) == model.evaluate(rows)


@pytest.mark.parametrize("suffix", ["csv", "tsv", "xlsx"])
def test_a_table_keeps_the_users_columns_and_has_no_formula(command, own_run, tmp_path, suffix):
    rows = [{"=id": "007", "Body": f"{text} w1", "delta": "-1.5", "prediction": text} for text in FORMULAS]
    source, output = write_csv(tmp_path / "new.csv", rows, quoting=csv.QUOTE_ALL), tmp_path / f"out.{suffix}"
    command("predict", own_run.path, source, "--output", output)
    if suffix == "xlsx":
        cells, mark = list(load_workbook(output).active.iter_rows()), ""
        assert "f" not in {cell.data_type for row in cells for cell in row}
        header, *table = [[cell.value for cell in row] for row in cells]
    else:
        with output.open(newline="") as file:
            (header, *table), mark = csv.reader(file, delimiter="," if suffix == "csv" else "\t"), "'"
    assert header == [
        f"{mark}=id",
        "Body",
        "delta",
        "prediction",
        "pet_prediction",
        "pet_confidence",
        "pet_score_calm",
        "pet_score_urgent",
    ]
    assert [row[:4] for row in table] == [
        ["007", f"{mark}{text} w1", "-1.5", mark + text] for text in FORMULAS
    ]
    expected = pet.load(own_run).predict(rows)
    assert [(row[4], float(row[6])) for row in table] == [
        (p["prediction"], pytest.approx(p["scores"]["calm"], rel=5e-4)) for p in expected
    ]


def test_a_row_without_text_stops_the_command_or_keeps_its_place(command, own_run, tmp_path):
    source = write_csv(tmp_path / "new.csv", [ROWS[0], ROWS[1] | {"Body": ""}, ROWS[2]])
    message = command("predict", own_run.path, source, status=2)
    assert "new.csv, line 3: there is no text" in message
    assert "--skip-invalid" in message
    predictions = lines(command("predict", own_run.path, source, "--skip-invalid"))
    assert [(row["index"], row["prediction"] is None) for row in predictions] == [
        (0, False),
        (1, True),
        (2, False),
    ]
    other = write_csv(tmp_path / "other.csv", [{"a": "w1", "b": "w2"}])
    for path, flags in [
        (other, []),
        (other, ["--skip-invalid"]),
        (shutil.copy(other, tmp_path / "a.txt"), []),
    ]:
        assert "expected 'Body' as columns, found 'a', 'b'" in command(
            "predict", own_run.path, path, *flags, status=2
        )
    (plain := tmp_path / "plain.txt").write_text("Hello, body, w1\nsecond, one, here\n")
    assert len(lines(command("predict", own_run.path, plain))) == 2


def test_evaluate_finds_the_runs_own_file_after_it_has_moved(run, command, tmp_path):
    path = write_csv(tmp_path / "here" / "t.csv", tickets(40))
    finished = run(*custom(path), "data.folds=4", "data.fold=2")
    path.parent.rename(tmp_path / "there")
    assert "--data-dir" in command("evaluate", finished.path, status=2)
    printed = command("evaluate", finished.path, "--data-dir", tmp_path / "there")
    assert json.loads(printed) == pytest.approx(finished.result["metrics"]["test"])
