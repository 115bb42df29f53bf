"""Words and their tags as files have them: lists of both, or a text with spans of characters."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, Self

from pet.data.cells import Cells, MissingColumn
from pet.data.spelling import as_list, is_blank, structured
from pet.metrics.tags import OUTSIDE
from pet.metrics.texts import WORD

_WORD_OR_SIGN = re.compile(rf"{WORD.pattern}|\S")
_QUOTED_LIST = re.compile(r"""\s*\[\s*['"].*['"]\s*\]\s*""", re.DOTALL)
# Label Studio and Prodigy mark a row that was seen with these, and leave out the spans if it has none.
_SIGNS_OF_REVIEW = ["annotation_id", "_task_hash"]


class Sentence(NamedTuple):
    text: str
    starts: list[int]  # This and the next count characters.
    ends: list[int]

    @classmethod
    def of_words(cls, words: Sequence[str]) -> Self:
        starts = [*accumulate((len(word) + 1 for word in words[:-1]), initial=0)]
        return cls(
            " ".join(words), starts, [start + len(word) for start, word in zip(starts, words, strict=True)]
        )

    @classmethod
    def of_text(cls, text: str) -> Self:
        """Split the text into words and signs. No label has a say in that, since new texts have none."""
        found = [*_WORD_OR_SIGN.finditer(text)]
        return cls(text, [word.start() for word in found], [word.end() for word in found])

    @property
    def words(self) -> list[str]:
        return [self.text[start:end] for start, end in zip(self.starts, self.ends, strict=True)]


class _Span(NamedTuple):
    start: int
    end: int
    type: str


def sentence_in(cells: Cells) -> Sentence:
    value = cells.first_text()
    if isinstance(value, list | tuple) or (isinstance(value, str) and _QUOTED_LIST.fullmatch(value)):
        words = [cells.text(word, "a word", verbatim=True) for word in as_list(value) or []]
        if all(map(is_blank, words)):
            raise ValueError("the row has no words. Remove it.")
        return Sentence.of_words(words)
    text, _ = cells.texts(verbatim=True)
    try:
        is_split = _is_tags(label := _label(cells)) and bool(label)
    except ValueError:
        is_split = False
    return Sentence.of_words(text.split()) if is_split else Sentence.of_text(text)


def tags_in(cells: Cells) -> list[Any] | None:
    """Return a tag for each word, or None if the row has no label. Spans become BIO tags."""
    sentence, label = sentence_in(cells), _label(cells)
    if cells.find("_task_hash") and cells.find("answer") and cells.value("answer", "task.label") != "accept":
        raise ValueError("the row's annotation was not accepted. Remove the row.")
    if label is None:
        return None
    if not label and not isinstance(cells.first_text(), list):
        return [OUTSIDE] * len(sentence.starts)
    if not _is_tags(label):
        return _tagged(sentence, sorted(_spans(label, sentence.text)), cells)
    if len(label) != len(sentence.starts):
        raise ValueError(
            f"the row has {len(sentence.starts):,} words and {len(label):,} tags. Give each word one."
        )
    return label


def _label(cells: Cells) -> list[Any] | None:
    try:
        value = cells.label()
    except MissingColumn:
        if not any(map(cells.find, _SIGNS_OF_REVIEW)):
            raise
        value = None
    if value is None:
        return [] if any(map(cells.find, _SIGNS_OF_REVIEW)) else None
    if isinstance(nested := structured(value), list) and not _is_tags(nested):
        return nested
    return found if (found := as_list(value)) is not None else str(value).split()


def _is_tags(label: list[Any] | None) -> bool:
    return label is not None and not any(isinstance(item, list | tuple | dict) for item in label)


def _spans(label: list[Any], text: str) -> Iterator[_Span]:
    if all(
        isinstance(item, dict) and "result" in item for item in label
    ):  # This is Label Studio's full export.
        if len(kept := [item for item in label if not item.get("was_cancelled")]) != 1:
            raise ValueError(f"the row has {len(kept)} annotations. Export one for each row.")
        values = (part.get("value") or {} for part in kept[0]["result"])
        label = [value for value in values if "labels" in value]
    for item in label:
        start, end, kind, phrase = _fields(item)
        if not (type(start) is type(end) is int and isinstance(kind, str) and kind.strip()):
            raise ValueError(f'the span {item!r:.80} lacks a start, an end or one type. Write [0, 5, "PER"].')
        if not 0 <= start < end <= len(text):
            raise ValueError(
                f"the span from {start} to {end} leaves the text, of {len(text)} characters. Fix it."
            )
        if isinstance(phrase, str) and phrase.replace("\\n", "\n").split() != text[start:end].split():
            raise ValueError(
                f"the span {phrase!r:.40} is not at {start}, where {text[start:end]!r:.40} is. Fix it."
            )
        yield _Span(start, end, kind.strip())


def _fields(span: Any) -> tuple[Any, ...]:
    """Return a span's start, end and type, and its own text if it has that."""
    if not isinstance(span, dict):
        return (*span, None) if isinstance(span, list | tuple) and len(span) == 3 else (None,) * 4
    start, end = (span.get(side, span.get(f"{side}_offset")) for side in ("start", "end"))
    kind = next(
        filter(None, map(span.get, ["label", "labels", "type", "entity_group", "entity", "tag"])), None
    )
    return start, end, kind[0] if isinstance(kind, list) and len(kind) == 1 else kind, span.get("text")


def _tagged(sentence: Sentence, spans: Sequence[_Span], cells: Cells) -> list[str]:
    for first, second in pairwise(spans):
        if first.end > second.start and first != second:
            both = " and ".join(repr(sentence.text[span.start : span.end][:40]) for span in (first, second))
            raise ValueError(f"the spans {both} overlap, and a word has one tag. Keep one of them.")
    tags = [OUTSIDE] * len(sentence.starts)
    for start, end, kind in dict.fromkeys(spans):
        words = range(bisect_right(sentence.ends, start), bisect_left(sentence.starts, end))
        if not words or tags[words[0]] != OUTSIDE:
            raise ValueError(f"the span from {start} to {end} has no word of its own. Fix it.")
        if sentence.starts[words[0]] < start or sentence.ends[words[-1]] > end:
            cells.remark("A span begins or ends inside a word, and now covers all of that word")
        tags[words.start : words.stop] = [f"B-{kind}", *[f"I-{kind}"] * (len(words) - 1)]
    return tags
