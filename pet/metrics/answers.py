"""The metrics of answers: those extracted from a context, as SQuAD scores them, and final answers."""

import re
import string
from collections import Counter
from collections.abc import Mapping
from typing import Any

from pet.metrics.totals import ratio_of_sums

_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)


def has_answers(row: Mapping[str, Any]) -> bool:
    """Say whether this line of a predictions file has a list of right answers for its one prediction."""
    return isinstance(row["label"], list) and isinstance(row["prediction"], str)


def _words(answer: str) -> list[str]:
    """Return the words in lower case, without punctuation and English articles (Rajpurkar et al. 2016)."""
    return re.sub(r"\b(an?|the)\b", " ", answer.lower().translate(_NO_PUNCTUATION)).split()


def _right_answers(row: Mapping[str, Any]) -> list[list[str]]:
    """Return the words of each right answer. A question without one has the empty answer."""
    return [*filter(None, map(_words, row["label"]))] or [[]]


def is_exact(row: Mapping[str, Any]) -> bool:
    if has_answers(row):
        return _words(row["prediction"]) in _right_answers(row)
    return bool(row["label"] == row["prediction"])


def _best_f1(row: Mapping[str, Any]) -> float:
    given = Counter(_words(row["prediction"]))
    return max(
        2 * (given & right).total() / (given.total() + right.total()) if given or right else 1.0
        for right in map(Counter, _right_answers(row))
    )


def is_right(row: Mapping[str, Any]) -> bool:
    """Compare the final answers. Where a choice is made without any text, the prediction is the answer."""
    return bool(row["answer"] == row["right_answer"]) if "answer" in row else is_exact(row)


EXACT_MATCH = ratio_of_sums(lambda row: (is_exact(row), 1))
ANSWER_F1 = ratio_of_sums(lambda row: (_best_f1(row), 1))
ANSWER_ACCURACY = ratio_of_sums(lambda row: (is_right(row), 1))
UNANSWERED = ratio_of_sums(lambda row: (row["answer"] is None, 1))
