"""One class for a text or a pair in which spans are marked. The head reads those besides the first token."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from pet.config.task import TaskConfig
from pet.config.typed import Options
from pet.config.values import Text
from pet.data.cells import Cells
from pet.data.rows import Row
from pet.data.tokens import Encoding, as_columns
from pet.errors import UserError
from pet.models.heads import PooledHead, TaskHead
from pet.tasks.classification import Classification
from pet.tasks.task import KindOptions


@dataclass(frozen=True)
class SpanConfig(Options):
    """These columns say where a span is: by its characters, or by its first word and its phrase."""

    inside: Literal["text", "text_pair"] = "text"
    start: Text | None = None
    end: Text | None = None
    word: Text | None = None
    phrase: Text | None = None

    def __post_init__(self) -> None:
        given = [key for key in ("start", "end", "word", "phrase") if getattr(self, key)]
        if given not in (["start", "end"], ["word", "phrase"]):
            raise UserError("Each of task.spans must name the columns start and end, or word and phrase.")


@dataclass(frozen=True)
class SpanOptions(KindOptions):
    spans: Annotated[list[SpanConfig], Field(max_length=6)] = field(default_factory=list)

    outside_identity = ("spans",)


class Spans(Classification):
    """Each of a row's `spans` is 0 for the text or 1 for its pair, and its start and end character."""

    settings_class = SpanOptions

    def __init__(self, config: TaskConfig) -> None:
        if not (spans := SpanOptions.of(config).spans):
            raise UserError("task.kind=spans needs their columns, as in task.spans=[{start:from,end:to}].")
        if not config.text_pair and any(span.inside == "text_pair" for span in spans):
            raise UserError(
                "One of task.spans is inside text_pair, and the task has none. Set task.text_pair."
            )
        super().__init__(config)

    def read_inputs(self, cells: Cells) -> Row:
        text, pair = cells.texts(verbatim=True)
        spans = [_span(cells, span, [text, pair or ""]) for span in self.settings.spans]
        return Row.of(text, pair, spans=spans)

    def encode(self, tokenizer: Any, rows: Sequence[Row], max_length: int) -> Encoding:
        """Drop the tokens that are farthest from any span, from a row that is too long."""
        if not tokenizer.is_fast:
            raise UserError("Marked spans need a tokenizer that gives offsets. Choose another model.")
        pairs = None if rows[0].text_pair is None else [row.text_pair for row in rows]
        encoded = tokenizer([row.text for row in rows], pairs, return_offsets_mapping=True, verbose=False)
        parts = []
        for number, row in enumerate(rows):
            sides = np.array([-1 if side is None else side for side in encoded.sequence_ids(number)])
            starts, ends = np.array(encoded["offset_mapping"][number]).T
            inside = [
                (sides == side) & (starts < end) & (ends > start) for side, start, end in row.inputs["spans"]
            ]
            if not all(map(np.any, inside)):
                raise UserError(f"A span of the row {row.text!r:.80} has no token. Fix or remove the row.")
            arrays = {
                name: np.array(encoded[name][number]) for name in {"input_ids", "token_type_ids"} & {*encoded}
            }
            arrays |= {f"in_span_{place}": flags for place, flags in enumerate(inside)}
            kept = _nearest(np.any(inside, axis=0), sides < 0, max_length, row)
            parts.append(
                {name: values[kept] for name, values in arrays.items()}
                | {"truncated": len(kept) < len(sides)}
            )
        return as_columns(parts)

    def head(self) -> TaskHead:
        plain = super().head()
        return PooledHead(settings=plain.settings, pairs=plain.pairs, spans=len(self.settings.spans))

    def example_row(self, text: str, other: str) -> Row:
        texts = [text, other if self.config.text_pair else None]
        sides = (int(span.inside == "text_pair") for span in self.settings.spans)
        return Row.of(text, texts[1], spans=[[side, 0, 2] for side in sides])

    def quote(self, row: Row) -> dict[str, Any]:
        return super().quote(row) | {
            "spans": [row.texts[side][start:end] for side, start, end in row.inputs["spans"]]
        }


def _nearest(marked: Any, special: Any, max_length: int, row: Row) -> Any:
    """Return the positions to keep, in order."""
    if (needed := int((marked | special).sum())) > max_length:
        raise UserError(
            f"data.max_length={max_length} would cut a marked span of the row {row.text!r:.80}. "
            f"Train with data.max_length={needed} or more."
        )
    positions, places = np.arange(len(marked)), np.flatnonzero(marked)
    after = places.searchsorted(positions).clip(max=len(places) - 1)
    distances = np.minimum(abs(places[after] - positions), abs(places[(after - 1).clip(min=0)] - positions))
    return np.sort(np.where(special, 0, distances).argsort(kind="stable")[:max_length])


def _span(cells: Cells, config: SpanConfig, texts: Sequence[str]) -> list[int]:
    side = int(config.inside == "text_pair")
    text = texts[side]
    if config.start and config.end:
        start, end = (int(cells.number(name, "task.spans")) for name in (config.start, config.end))
        if not 0 <= start < end <= len(text) or not text[start:end].strip():
            raise ValueError(
                f"{config.start}={start} and {config.end}={end} mark nothing in the text. Fix them."
            )
        return [side, start, end]
    assert config.word and config.phrase  # noqa: PT018
    word = int(cells.number(config.word, "task.spans"))
    phrase = cells.text(cells.value(config.phrase, "task.spans"), config.phrase).split()
    words = [match.span() for match in re.finditer(r"\S+", text)]
    if not phrase or not 0 <= word <= len(words) or not words:
        raise ValueError(f"{config.word}={word} and {config.phrase} mark nothing in the text. Fix them.")
    # WSC's phrases differ from its texts in case and spaces, and a few of its indexes are off.
    first, last = words[min(word, len(words) - 1)]
    pattern = r"(?<!\w)" + r"\s*".join(map(re.escape, phrase)) + r"(?!\w)"
    found = [match.span() for match in re.finditer(pattern, text, re.IGNORECASE)]
    if not found:
        cells.remark("A span's phrase is not in the text, so the words at its index were marked")
        return [side, first, words[min(word + len(phrase), len(words)) - 1][1]]
    start, end = min(found, key=lambda span: max(first - span[0], span[0] - last + 1, 0))
    if not first <= start < last:
        cells.remark("A span's phrase is not at its index, and was marked where it is nearest")
    return [side, start, end]
