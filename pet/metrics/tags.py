"""The metrics of tagged words, and the entities that tags spell."""

import re
from collections.abc import Iterable, Mapping, Sequence
from operator import eq
from typing import Any, NamedTuple

from pet.metrics.totals import Totals, ratio_of_sums

OUTSIDE = "O"
_ENTITY_TAG = re.compile(r"([BIESLU])-(.+)|([BIES])", re.IGNORECASE)
_POSITIONS = {"L": "E", "U": "S"}  # BILOU is BIOES in other letters.


class Entity(NamedTuple):
    type: str
    start: int  # This and the next count words, as a slice does.
    end: int


def parts_of(tag: str) -> tuple[str, str]:
    """Return a tag's position in its entity, which is B, I, E or S, and its type. Any other tag is an O."""
    if not (found := _ENTITY_TAG.fullmatch(tag)):
        return OUTSIDE, ""
    position = (found[1] or found[3]).upper()
    return _POSITIONS.get(position, position), found[2] or ""


def fits_entities(tag: str) -> bool:
    return tag.upper() == OUTSIDE or parts_of(tag)[0] != OUTSIDE


def spell_entities(tags: Iterable[str]) -> bool:
    """Say whether these are the tags of a scheme such as BIO or BIOES."""
    return all(map(fits_entities, tags))


def entities_in(tags: Sequence[str]) -> list[Entity]:
    """Read the entities as CoNLL's scorer does: a tag that continues nothing begins an entity."""
    found: list[Entity] = []
    is_open = False
    for place, (position, kind) in enumerate(map(parts_of, tags)):
        if is_open and position in "IE" and found[-1].type == kind:
            found[-1] = found[-1]._replace(end=place + 1)
        elif position != OUTSIDE:
            found.append(Entity(kind, place, place + 1))
        is_open = position in "BI"
    return found


def has_tags(row: Mapping[str, Any]) -> bool:
    """Say whether this line of a predictions file has a tag for each word."""
    return "tokens" in row and isinstance(row["label"], list)


def _of_entities(*sides: str) -> Totals:
    """Build the share of right entities among those of the labels, of the predictions, or of both."""

    def terms(row: Mapping[str, Any]) -> tuple[int, int]:
        found = {side: {*entities_in(row[side])} for side in ("label", "prediction")}
        return len(sides) * len(found["label"] & found["prediction"]), sum(len(found[side]) for side in sides)

    return ratio_of_sums(terms)


ENTITY_F1 = _of_entities("label", "prediction")
ENTITY_PRECISION = _of_entities("prediction")
ENTITY_RECALL = _of_entities("label")
WORD_ACCURACY = ratio_of_sums(lambda row: (sum(map(eq, row["label"], row["prediction"])), len(row["label"])))
