"""Tokenised rows, laid end to end."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from pet.data.rows import Row

# The bits of a token's mark. Span number n, from 0, has the bit FIRST_SPAN << n.
NEXT_SEQUENCE, FIRST_SPAN = 1, 2
# Where the model writes there are no spans. A target has a label: it is predicted from the tokens before it.
# The answer is what a decoder is not shown when it is to write: a row's last tokens.
TARGET, ANSWER = 2, 4


@dataclass(frozen=True)
class Tokens:
    ids: NDArray[np.int32]  # [tokens]
    types: NDArray[np.int8]  # [tokens]; which text of a pair each belongs to, where the tokenizer says
    marks: NDArray[np.int8]  # [tokens]; with the bits above
    offsets: NDArray[np.int64]  # [rows + 1]; row i is ids[offsets[i]:offsets[i + 1]]
    truncated: NDArray[np.bool_]  # [rows]

    @property
    def lengths(self) -> NDArray[np.int64]:
        return np.diff(self.offsets)

    @classmethod
    def of(cls, rows: Sequence[tuple[Sequence[int], Sequence[int], bool]]) -> Self:
        """From each row's ids, its marks, and whether it was truncated."""
        ids, marks, truncated = zip(*rows, strict=True)
        flat = np.fromiter(chain(*ids), np.int32)
        offsets = np.cumsum([0, *map(len, ids)])
        return cls(
            flat,
            np.zeros(len(flat), np.int8),
            np.fromiter(chain(*marks), np.int8),
            offsets,
            np.array(truncated),
        )

    def sizes_of(self, row: int) -> "Sizes":
        marks = np.asarray(self.marks[self.offsets[row] : self.offsets[row + 1]])
        starts = [0, *(np.flatnonzero(marks[1:] & NEXT_SEQUENCE) + 1).tolist(), len(marks)]
        return Sizes(
            [last - first for first, last in pairwise(starts)], int(np.count_nonzero(marks & TARGET))
        )


class Sizes(NamedTuple):
    """Of one row."""

    sequences: list[int]
    targets: int  # Meaningful where the model writes.


def tokenize(tokenizer: Any, rows: Sequence[Row], max_length: int) -> Tokens:
    encoded = encode(tokenizer, rows, truncation=True, max_length=max_length)
    ids = np.fromiter(chain.from_iterable(encoded["input_ids"]), np.int32)
    if "token_type_ids" in encoded:
        types = np.fromiter(chain.from_iterable(encoded["token_type_ids"]), np.int8)
    else:
        types = np.zeros(len(ids), np.int8)
    lengths = [len(row_ids) for row_ids in encoded["input_ids"]]

    def would_take_more(row: Row) -> bool:
        return (
            len(encode(tokenizer, [row], truncation=True, max_length=max_length + 1)["input_ids"][0])
            > max_length
        )

    truncated = [
        length == max_length and would_take_more(row) for row, length in zip(rows, lengths, strict=True)
    ]
    return Tokens(ids, types, np.zeros(len(ids), np.int8), np.cumsum([0, *lengths]), np.array(truncated))


def encode(tokenizer: Any, rows: Sequence[Row], **options: Any) -> Any:
    texts, pairs = [row.text for row in rows], [row.text_pair or "" for row in rows]
    if not rows[0].spans:  # Those count the characters of the text as it is.
        texts, pairs = bare(tokenizer, texts), bare(tokenizer, pairs)
    return tokenizer(
        texts, None if rows[0].text_pair is None else pairs, return_attention_mask=False, **options
    )


def bare(tokenizer: Any, texts: Sequence[str]) -> list[str]:
    """Without any tokens that open and end a text, which would be doubled when they are added."""
    starts = [*filter(None, [tokenizer.bos_token, tokenizer.cls_token])]
    ends = [*filter(None, [tokenizer.eos_token, tokenizer.sep_token])]

    def stripped(text: str) -> str:
        text = next((text.removeprefix(start) for start in starts if text.startswith(start)), text)
        return next((text.rstrip().removesuffix(end) for end in ends if text.rstrip().endswith(end)), text)

    return [*map(stripped, texts)]
