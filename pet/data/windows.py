"""Overlapping windows over a text that is too long for the model, so that none of it is cut."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pet.data.tokens import Arrays
from pet.errors import UserError

_OVERLAP = 1 / 3  # This share of a window's text is in the next window too.


class Windows(NamedTuple):
    """These are a row's windows, end to end. Each token of the text is read in exactly one of them."""

    columns: dict[str, Any]  # These are the row's ids, token types and starts of sequences.
    is_read: NDArray[np.bool_]
    offsets: NDArray[np.int64]  # This is [tokens of the text, 2]: the characters of each, in order.

    def spread(self, values: NDArray[Any]) -> NDArray[Any]:
        """Put a value for each token of the text where that token is read, and 0 everywhere else."""
        spread = np.zeros(len(self.is_read), values.dtype)
        spread[self.is_read] = values
        return spread


def in_windows(tokenizer: Any, text: str, max_length: int, question: str | None = None) -> Windows:
    """Encode the text. Each window has the special tokens and the question, which gets at most half."""
    if not tokenizer.is_fast:
        raise UserError("This kind of task needs a tokenizer that gives offsets. Choose another model.")
    texts = [text] if question is None else [question, text]
    encoded = tokenizer(*texts, return_offsets_mapping=True, verbose=False)
    sides = np.array([-1 if side is None else side for side in encoded.sequence_ids()])
    if not len(inside := np.flatnonzero(sides == len(texts) - 1)):
        raise UserError(f"The tokenizer finds no token in the text {text!r:.60}. Remove its row.")
    before, after = np.arange(inside[0]), np.arange(inside[-1] + 1, len(sides))
    asked = before[sides[before] == 0]
    lost = asked[(max_length - (sides < 0).sum()) // 2 :] if len(sides) > max_length else asked[:0]
    before = np.setdiff1d(before, lost)

    room = min(len(inside), max_length - len(before) - len(after))
    starts = np.array([*range(0, len(inside) - room, room - int(_OVERLAP * room)), len(inside) - room])
    # Of two windows that share a token, the one in which it is farther from the edge reads it.
    bounds = [0, *(starts[:-1] + room + starts[1:]) // 2, len(inside)]
    places = np.stack([np.concatenate([before, inside[start : start + room], after]) for start in starts])
    is_read = (places - inside[0] >= np.c_[bounds[:-1]]) & (places - inside[0] < np.c_[bounds[1:]])
    arrays: Arrays = {
        name: np.array(encoded[name])[places.ravel()]
        for name in ("input_ids", "token_type_ids")
        if name in encoded
    }
    arrays["starts_sequence"] = np.isin(np.arange(places.size), places.shape[1] * np.arange(1, len(starts)))
    offsets = np.array(encoded["offset_mapping"])[inside]
    return Windows(arrays | {"truncated": len(lost) > 0}, is_read.ravel(), offsets)
