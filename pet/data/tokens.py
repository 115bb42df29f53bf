"""Tokenised rows, laid end to end."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pet.data.rows import Row


@dataclass(frozen=True)
class Tokens:
    ids: NDArray[np.int32]  # [tokens]
    types: NDArray[np.int8]  # [tokens]; which text of a pair each belongs to, where the tokenizer says
    offsets: NDArray[np.int64]  # [rows + 1]; row i is ids[offsets[i]:offsets[i + 1]]
    truncated: NDArray[np.bool_]  # [rows]

    @property
    def lengths(self) -> NDArray[np.int64]:
        return np.diff(self.offsets)


def tokenize(tokenizer: Any, rows: Sequence[Row], max_length: int) -> Tokens:
    encoded = _encode(tokenizer, rows, max_length)
    ids = np.fromiter(chain.from_iterable(encoded["input_ids"]), np.int32)
    if "token_type_ids" in encoded:
        types = np.fromiter(chain.from_iterable(encoded["token_type_ids"]), np.int8)
    else:
        types = np.zeros(len(ids), np.int8)
    lengths = [len(row_ids) for row_ids in encoded["input_ids"]]
    # A row at the limit was cut only if it would have taken one more token.
    truncated = [
        length == max_length and len(_encode(tokenizer, [row], max_length + 1)["input_ids"][0]) > max_length
        for row, length in zip(rows, lengths, strict=True)
    ]
    return Tokens(ids, types, np.cumsum([0, *lengths]), np.array(truncated))


def _encode(tokenizer: Any, rows: Sequence[Row], max_length: int) -> Any:
    pairs = None if rows[0].text_pair is None else [row.text_pair for row in rows]
    texts = [row.text for row in rows]
    return tokenizer(texts, pairs, truncation=True, max_length=max_length, return_attention_mask=False)
