import pytest

from pet.tasks import load_task
from tests import glue
from tests.samples import config_of, read_jsonl

OFFICIAL_METRICS = {
    "cola": {"matthews"},
    "stsb": {"pearson", "spearman"},
    "mrpc": {"accuracy", "f1"},
    "qqp": {"accuracy", "f1"},
}


@pytest.mark.parametrize("task", glue.TASKS)
def test_a_task_reports_its_official_metrics_and_writes_its_submission(run, tmp_path, task):
    layout = glue.TASKS[task]
    data = glue.write_download(tmp_path / "glue", task)
    finished = run(f"task={task}", f"data.dir={data}", "write_submission=true", "data.max_eval_rows=4")
    metrics = finished.result["metrics"]
    assert list(metrics) == ["validation", "test", *(["test_mismatched"] if task == "mnli" else [])]
    assert all(
        set(scores) == {"loss", *OFFICIAL_METRICS.get(task, ["accuracy"])} for scores in metrics.values()
    )
    assert finished.result["origin"]["test"] == "official dev set"

    files = (
        {"MNLI-m.tsv": 7, "MNLI-mm.tsv": 6, "AX.tsv": 5} if task == "mnli" else {f"{layout.folder}.tsv": 7}
    )
    assert {path.name for path in (finished.path / "submission").iterdir()} == set(files)
    for file, count in files.items():
        header, *lines = (
            line.split("\t") for line in (finished.path / "submission" / file).read_text().splitlines()
        )
        assert header == ["index", "prediction"]
        assert [index for index, _ in lines] == [str(index) for index in range(count)]
        allowed = layout.labels if layout.tsv_has_names else ["0", "1"]
        assert all(value in allowed if layout.labels else 0 <= float(value) <= 5 for _, value in lines)


@pytest.mark.parametrize(
    ("task", "prediction", "expected"),
    [("wnli", "entailment", "1"), ("cola", "unacceptable", "0"), ("rte", "entailment", "entailment")]
    + [("stsb", score, text) for score, text in [(-0.2, "0.000"), (3.14159, "3.142"), (5.3, "5.000")]],
)
def test_predictions_are_submitted_as_the_server_wants_them(task, prediction, expected):
    assert str(load_task(config_of(f"task={task}").task).submitted(prediction)) == expected


def test_a_submission_that_cannot_be_made_is_announced(run, capsys):
    finished = run("write_submission=true")
    assert "No submission will be written" in capsys.readouterr().err
    assert not (finished.path / "submission").exists()


def test_regression_rows_have_numbers_that_give_the_loss(run):
    finished = run("task=stsb")
    rows = read_jsonl(finished.path / "predictions" / "test.jsonl")
    assert [row["label"] for row in rows] == [1.0, 4.5] * 5
    squared_error = sum((row["prediction"] - row["label"]) ** 2 for row in rows) / 10
    assert finished.result["metrics"]["test"]["loss"] == pytest.approx(squared_error, rel=1e-5)
