from itertools import pairwise

import numpy as np
import pytest
from sklearn.metrics import log_loss, mean_squared_error

from pet.metrics import METRICS, score, totals_of
from pet.metrics.totals import jackknife
from tests.texts import written_rows

CORRELATIONS = ["pearson", "spearman"]


def rows_for(metric, count=60):
    random = np.random.default_rng(0)
    if metric in [*CORRELATIONS, "rmse", "mae"]:
        labels = random.integers(0, 6, count)
        return [{"label": float(y), "prediction": y + random.normal(0, 1.5)} for y in labels]
    if metric in ("bleu", "chrf", "rouge_l", "perplexity", "token_accuracy"):
        return written_rows(random, count, 0.7)
    if metric.startswith(("entity_", "word_")):
        tags = random.choice(["O", "B-a", "I-a"], (count, 2, 4)).tolist()
        return [{"label": label, "prediction": prediction} for label, prediction in tags]
    if metric == "answer_f1":
        return [row | {"label": [row["label"]]} for row in written_rows(random, count, 0.7)]
    if metric in ("answer_accuracy", "unanswered"):
        return [{"answer": answer, "right_answer": "1"} for answer in random.choice([None, "1", "2"], count)]
    # One class of the four never occurs, and one is never predicted.
    names, used = (["a", "b"], 2) if metric == "f1" else (["a", "b", "c", "d"], 3)
    rows = []
    for label in random.integers(0, used, count):
        prediction = label if random.random() < 0.6 and label < 2 else random.integers(0, 2)
        scores = dict(zip(names, random.dirichlet([1] * len(names)), strict=True))
        rows.append({"label": names[label], "prediction": names[prediction], "scores": scores})
    return rows


def with_lists(rows):
    """Each row gets the label of the next one too, and every third no prediction."""
    return [
        row | {"label": sorted({row["label"], other["label"]}), "prediction": [row["prediction"]][: n % 3]}
        for n, (row, other) in enumerate(pairwise(rows))
    ]


@pytest.mark.parametrize(
    ("metric", "shaped"),
    [*((metric, list) for metric in METRICS), ("macro_f1", with_lists), ("micro_f1", with_lists)],
)
def test_the_value_and_each_rows_influence_are_those_of_the_librarys_metric(metric, shaped, monkeypatch):
    monkeypatch.setattr("pet.metrics.totals._MOST_TERMS", 100)
    rows = shaped(rows_for(metric, 30 if shaped is with_lists else 60))
    value, influence = jackknife(totals_of(metric, rows[0]), rows)
    assert value == pytest.approx(score([metric], rows)[metric])
    without = np.array([score([metric], rows[:n] + rows[n + 1 :])[metric] for n in range(len(rows))])
    expected = (len(rows) - 1) * (without.mean() - without)
    if metric in ("spearman", "roc_auc", "average_precision"):  # These do not rank again.
        assert influence.std() == pytest.approx(expected.std(), rel=0.1)
        assert np.corrcoef(influence, expected)[0, 1] > 0.95
    else:
        np.testing.assert_allclose(influence, expected, atol=1e-9)


@pytest.mark.parametrize("metric", ["f1", "matthews", *CORRELATIONS])
def test_constant_predictions_score_what_they_do_in_a_run(metric):
    rows = [row | {"prediction": 0.1 + 0.2 if metric in CORRELATIONS else "a"} for row in rows_for(metric)]
    value, influence = jackknife(totals_of(metric, rows[0]), rows)
    assert (value, influence.any()) == (score([metric], rows)[metric], False)


def test_the_loss_is_recovered_from_predictions():
    rows = rows_for("f1")
    expected = log_loss([row["label"] for row in rows], [[*row["scores"].values()] for row in rows])
    assert jackknife(totals_of("loss", rows[0]), rows)[0] == pytest.approx(expected)
    rows = rows_for("pearson")
    expected = mean_squared_error(*zip(*(row.values() for row in rows), strict=True))
    assert jackknife(totals_of("loss", rows[0]), rows)[0] == pytest.approx(expected)
