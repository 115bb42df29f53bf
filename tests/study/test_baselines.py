"""Baselines, and where the recommended run goes wrong."""

import json

import pytest
from sklearn.metrics import confusion_matrix, precision_recall_fscore_support

import pet
from pet.study.renderers import page
from pet.study.renderers.diagnosis import diagnoses
from pet.study.renderers.plots import plots_of
from tests.samples import read_jsonl
from tests.tables import custom, tickets, write_csv

ODD = "<script>x</script> | \\input{y} $"


@pytest.fixture
def finished(run, tmp_path):
    """Untrained, so that it errs. Its test set has 7 rows of one class and 3 of the other."""
    train = [row for n, row in enumerate(tickets(90)) if row["label"] == "calm" or n < 40]
    test = [row for n, row in enumerate(tickets(14, "test")) if row["label"] == "calm" or n < 6]
    train, test = (
        [{"text": f"{r['text']} {ODD}", "label": r["label"].replace("urgent", ODD)} for r in rows]
        for rows in (train, test)
    )
    files = [
        *custom(write_csv(tmp_path / "t.csv", train)),
        f"task.test={write_csv(tmp_path / 'test.csv', test)}",
    ]
    return run(*files, "train.epochs=0"), test


def test_the_report_has_the_majority_class_and_tfidf(finished, command):
    run, _ = finished
    [contest] = (comparison := pet.compare(run.path.parent)).contests
    majority_f1 = 100 * (2 * 7 / (7 + 10)) / 2
    majority, words = contest.baseline_rows
    assert (majority.name, majority.test.mean) == ("majority class", pytest.approx(majority_f1))
    assert words.test.mean > 80, "the first word gives the label away"
    assert "not paid off so far: no method beats TF-IDF" in comparison.verdicts[0].headline
    assert "TF-IDF + logistic regression" in command("report", run.path.parent)


def test_it_shows_each_class_the_confusions_and_the_surest_errors_as_text(finished, command):
    run, test = finished
    rows = read_jsonl(run.path / "predictions" / "test.jsonl")
    labels, answers = ([row[key] for row in rows] for key in ("label", "prediction"))
    comparison = pet.compare(run.path.parent)
    [found] = diagnoses(comparison.contests[0])
    names = [row[0] for row in found.classes.rows]
    expected = precision_recall_fscore_support(labels, answers, labels=names, zero_division=0)
    for row, (*shares, count) in zip(found.classes.rows, zip(*expected, strict=True), strict=True):
        assert [cell.replace("-", "0.0") for cell in row[1:]] == [
            *(f"{100 * share:.1f}" for share in shares),
            f"{count:.0f}",
        ]
    assert [[*map(int, row[1:])] for row in found.confusions.rows] == confusion_matrix(
        labels, answers, labels=names
    ).tolist()
    wrong = sorted(
        (row for row in rows if row["label"] != row["prediction"]),
        key=lambda row: -max(row["scores"].values()),
    )
    assert [row[-1] for row in found.mistakes.rows] == [test[row["index"]]["text"] for row in wrong] != []

    command("report", run.path.parent)
    html, markdown, latex = ((run.path.parent / f"report.{end}").read_text() for end in ("html", "md", "tex"))
    start = found.mistakes.rows[0][-1].removesuffix(ODD)
    assert (start in html, start in markdown, "Confusion matrix" in latex) == (True, True, True)
    assert not any(
        "<script>" in form or " \\input{" in form for form in (html.replace("\\input", ""), markdown, latex)
    )
    assert start not in page.render(comparison, plots_of(comparison), texts=False), (
        "that is the page which goes to wandb"
    )
    command("report", run.path.parent, "--no-texts")
    files = [path.read_text() for path in run.path.parent.glob("re*.*")]
    assert [(start in text, "Confusion matrix" in text) for text in files].count((False, True)) == 3
    assert not any(start in text for text in files)


def test_baselines_are_fitted_once_and_again_if_their_cache_is_damaged(run, tmp_path, monkeypatch):
    cache = f"data.cache_dir={tmp_path / 'cache'}"
    first = run(cache).result["baselines"]
    with monkeypatch.context() as patch:
        patch.delattr("pet.job.baselines._features")
        assert run(cache, "seed=1").result["baselines"] == first != {}
        assert run(cache, "task=stsb").result["baselines"] == {}, "a failure in them costs no run"
    [path] = (tmp_path / "cache" / "values").iterdir()
    path.write_text(json.dumps(json.loads(path.read_text()) | {"value": {}}))
    assert run(cache, "seed=2").result["baselines"] == first
