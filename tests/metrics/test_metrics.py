import pytest

from pet.metrics import score


def test_classification_metrics_follow_their_closed_forms():
    counts = {("yes", "yes"): 5, ("no", "yes"): 2, ("yes", "no"): 1, ("no", "no"): 2}
    rows = [
        {"label": label, "prediction": prediction, "scores": {"no": 0.5, "yes": 0.5}}
        for (label, prediction), count in counts.items()
        for _ in range(count)
    ]
    assert score(["accuracy", "f1", "macro_f1", "matthews"], rows) == pytest.approx(
        {
            "accuracy": 0.7,
            "f1": 10 / 13,
            "macro_f1": (10 / 13 + 4 / 7) / 2,
            "matthews": 8 / (7 * 6 * 4 * 3) ** 0.5,
        }
    )


def test_correlations_follow_their_closed_forms():
    rows = [{"label": label, "prediction": label**2} for label in (0.0, 1.0, 2.0)]
    assert score(["pearson", "spearman"], rows) == pytest.approx(
        {"pearson": (12 / 13) ** 0.5, "spearman": 1.0}
    )


@pytest.mark.parametrize("count", [1, 3])
def test_constant_predictions_score_zero(count):
    rows = [{"label": float(label), "prediction": 2.0} for label in range(count)]
    assert score(["pearson", "spearman"], rows) == {"pearson": 0.0, "spearman": 0.0}


def test_macro_f1_is_over_the_classes_of_the_labels_whatever_is_predicted():
    rows = [{"label": label, "prediction": said} for label, said in ("aa", "aa", "bb", "bc")]
    assert score(["macro_f1"], rows)["macro_f1"] == pytest.approx((1 + 2 / 3) / 2)


@pytest.mark.parametrize("texts", [["我的包裹还没有到。", "请给我退款。"], ["yes", "two days"]])
def test_perfect_output_has_full_bleu_without_runs_of_four_words(texts):
    rows = [{"label": text, "prediction": text} for text in texts]
    assert score(["bleu"], rows)["bleu"] == pytest.approx(100)
    assert 0 < score(["bleu"], [*rows, rows[1] | {"prediction": texts[1][:3]}])["bleu"] < 100


@pytest.mark.parametrize("several", [False, True])
def test_f1_and_accuracy_are_scikit_learns(several):
    import numpy as np
    from sklearn.metrics import accuracy_score, f1_score

    flags = np.random.default_rng(0).random((2, 60, 4))
    sides = flags > 0.6 if several else flags.argmax(2)
    values = ([np.flatnonzero(row).tolist() if several else row for row in side] for side in sides)
    rows = [{"label": label, "prediction": prediction} for label, prediction in zip(*values, strict=True)]
    expected = {f"{kind}_f1": f1_score(*sides, average=kind) for kind in ("macro", "micro")}
    expected["accuracy"] = accuracy_score(*sides)
    assert score(expected, rows) == pytest.approx(expected)
