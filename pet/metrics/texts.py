"""The metrics of generated text. All are of a whole corpus, and only ROUGE-L is a mean over its rows."""

import re
from collections.abc import Iterable, Mapping
from functools import cache, partial
from math import exp
from typing import Any

import numpy as np

from pet.metrics.totals import Array, Predictions, Totals, ratio_of_sums

# Beyond this, a float has no room for the exponential.
_LARGEST_LOSS = 700.0
_UNSPACED = re.compile(r"[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3000-\u9fff]")
# A word is a character of such a script, or a run of other letters and digits, with their combining marks.
WORD = re.compile(
    rf"(?=\w){_UNSPACED.pattern}|(?:(?!{_UNSPACED.pattern})[^\W_]|[\u0300-\u036f\u0900-\u0963\u0966-\u0dff])+"
)


@cache
def scorer(name: str, tokenize: str = "13a", effective_order: bool = False) -> Any:
    """Return sacrebleu's scorer. `force` only silences its guess that the texts are tokenised."""
    from sacrebleu.metrics.bleu import BLEU
    from sacrebleu.metrics.chrf import CHRF

    return BLEU(force=True, tokenize=tokenize, effective_order=effective_order) if name == "bleu" else CHRF()


def is_unspaced(texts: Iterable[str]) -> bool:
    """Say whether the texts are mostly in a script without spaces, such as Chinese, Japanese or Thai."""
    text = "".join(texts)
    return 2 * len(_UNSPACED.findall(text)) > len(text)


def _scorer_for(name: str, rows: Predictions) -> Any:
    """Use sacrebleu's defaults, unless the labels have no runs of four words for BLEU to count."""
    labels = [row["label"] for row in rows]
    if is_unspaced(labels):
        return scorer(name, "char", max(map(len, labels)) < 4)
    return scorer(name, "13a", max(len(label.split()) for label in labels) < 4)


def corpus_score(name: str, rows: Predictions) -> float:
    return _scorer_for(name, rows).corpus_score(*_texts(rows)).score


def signature(name: str, rows: Predictions) -> str:
    (own := _scorer_for(name, rows)).corpus_score(["a"], [["a"]])  # It counts the references as it scores.
    return str(own.get_signature())


def _rouge_l(row: Mapping[str, Any]) -> float:
    """Return the F1 of the longest common subsequence of words, in lower case and without stemming."""
    label, prediction = (WORD.findall(row[key].lower()) for key in ("label", "prediction"))
    lengths = np.zeros(len(label) + 1, int)
    for word in prediction:
        lengths[1:] = np.maximum(lengths[1:], lengths[:-1] + [word == other for other in label])
        np.maximum.accumulate(lengths, out=lengths)
    return 2 * lengths[-1] / max(1, len(label) + len(prediction))


def perplexity(rows: Predictions) -> float:
    return exp(min(_per_token("loss", rows), _LARGEST_LOSS))


def token_accuracy(rows: Predictions) -> float:
    return _per_token("correct", rows)


def _per_token(key: str, rows: Predictions) -> float:
    return sum(row[key] for row in rows) / sum(row["tokens"] for row in rows)


def _texts(rows: Predictions) -> tuple[list[str], list[list[str]]]:
    return [row["prediction"] for row in rows], [[row["label"] for row in rows]]


def _bleu_counts(rows: Predictions) -> Array:
    own = _scorer_for("bleu", rows)
    scores = (own.corpus_score(*_texts([row])) for row in rows)
    return np.array([(s.sys_len, s.ref_len, *s.counts, *s.totals) for s in scores], dtype=float)


def _bleu_of(counts: Array) -> float:
    length, reference, *ngrams = map(round, counts.tolist())  # sacrebleu accepts only integers.
    return scorer("bleu").compute_bleu(ngrams[:4], ngrams[4:], length, reference, "exp", None, True).score


# sacrebleu has no public way to chrF's counts. It builds its own tests of significance on these two methods.
def _chrf_counts(rows: Predictions) -> Array:
    return np.array(scorer("chrf")._extract_corpus_statistics(*_texts(rows)), dtype=float)


def _chrf_of(counts: Array) -> float:
    return scorer("chrf")._compute_score_from_stats(counts.tolist()).score


BLEU = Totals(_bleu_counts, partial(np.apply_along_axis, _bleu_of, -1))
CHRF = Totals(_chrf_counts, partial(np.apply_along_axis, _chrf_of, -1))
ROUGE_L = ratio_of_sums(lambda row: (_rouge_l(row), 1))
TOKEN_ACCURACY = ratio_of_sums(lambda row: (row["correct"], row["tokens"]))
LOSS = ratio_of_sums(lambda row: (row["loss"], row.get("tokens", 1)))
PERPLEXITY = Totals(LOSS.terms, lambda sums: np.exp(np.minimum(LOSS.value(sums), _LARGEST_LOSS)))
