"""Where a run that tags words goes wrong: by type of entity or by tag, and in context."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

from pet.metrics.tags import Entity, entities_in, spell_entities

_WORDS_AROUND = 8
_MOST_OF_A_ROW = 2


def units_in(tags: Sequence[str], has_entities: bool) -> set[Entity]:
    """Return what is scored: the entities, or else each word with its tag."""
    return {*entities_in(tags)} if has_entities else {Entity(tag, n, n + 1) for n, tag in enumerate(tags)}


def in_context(mistake: Mapping[str, Any]) -> Iterator[list[str]]:
    """Yield the label, the prediction and the words around each of a row's first few errors."""
    words, sides = mistake["words"], (mistake["label"], mistake["prediction"])
    has_entities = spell_entities([*sides[0], *sides[1]])
    right, found = (units_in(tags, has_entities) for tags in sides)
    for start, end in islice(_stretches(right ^ found), _MOST_OF_A_ROW):
        before, after = max(0, start - _WORDS_AROUND), end + _WORDS_AROUND
        context = [*words[before:start], f"[{' '.join(words[start:end])}]", *words[end:after]]
        each = (
            [unit for unit in sorted(side, key=lambda u: u.start) if start <= unit.start < end]
            for side in (right, found)
        )
        named = ("; ".join(f"{' '.join(words[u.start : u.end])} ({u.type})" for u in units) for units in each)
        yield [
            *(name or "(none)" for name in named),
            "… " * (before > 0) + " ".join(context) + " …" * (after < len(words)),
        ]


def _stretches(wrong: set[Entity]) -> list[tuple[int, int]]:
    """Join the entities that overlap, since those are one mistake."""
    stretches: list[tuple[int, int]] = []
    for start, end in sorted((entity.start, entity.end) for entity in wrong):
        if stretches and start < stretches[-1][1]:
            start, last = stretches.pop()
            end = max(end, last)
        stretches.append((start, end))
    return stretches
