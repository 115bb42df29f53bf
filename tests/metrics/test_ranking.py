import numpy as np
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score

from pet.metrics import score, totals_of
from pet.metrics.totals import jackknife

PEERS = {"roc_auc": roc_auc_score, "average_precision": average_precision_score}


def sample(classes, several, count=400):
    """Give rows whose scores have ties, with their labels as flags and their scores as an array."""
    generator, names = np.random.default_rng(0), [f"c{number}" for number in range(classes)]
    truth = (
        generator.random((count, classes)) < 0.4
        if several
        else np.eye(classes)[generator.integers(classes, size=count)] > 0
    )
    scores = (0.3 * truth + generator.random(truth.shape)).round(2)
    labels = [[name for name, flag in zip(names, flags, strict=True) if flag] for flags in truth]
    rows = [
        {"label": label if several else label[0], "scores": dict(zip(names, own, strict=True))}
        for label, own in zip(labels, scores, strict=True)
    ]
    return (rows, truth[:, 1], scores[:, 1]) if classes == 2 and not several else (rows, truth, scores)


@pytest.mark.parametrize("name", PEERS)
@pytest.mark.parametrize(("classes", "several"), [(2, False), (4, False), (2, True)])
def test_the_value_and_each_rows_influence_are_those_of_scikit_learn(name, classes, several):
    rows, truth, scores = sample(classes, several)
    value, influence = jackknife(totals_of(name, rows[0]), rows)
    assert score([name], rows)[name] == pytest.approx(value) == PEERS[name](truth, scores)
    for row in range(8):
        weights = 1 + 1e-4 * (np.arange(len(rows)) == row)
        slope = (PEERS[name](truth, scores, sample_weight=weights) - value) / 1e-4
        assert influence[row] == pytest.approx(len(rows) * slope, abs=1e-3)


@pytest.mark.parametrize(
    ("label", "prediction", "expected"),
    [
        ("police killed the gunman", "Police kill the gunman.", 3 / 4),
        ("police killed the gunman", "the gunman kill police", 2 / 4),
        ("a b a b a", "b a b", 6 / 8),
        ("Größe zählt", "größe", 2 / 3),
        ("我爱北京。", "我在北京", 3 / 4),
        ("नमस्ते दुनिया", "नमस्ते", 2 / 3),
        ("a", "", 0),
    ],
)
def test_rouge_l_is_the_f1_of_the_longest_common_subsequence(label, prediction, expected):
    assert score(["rouge_l"], [{"label": label, "prediction": prediction}])["rouge_l"] == pytest.approx(
        expected
    )
