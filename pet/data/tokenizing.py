"""Calling a tokenizer on rows of texts."""

from collections.abc import Sequence
from typing import Any

from pet.data.tokens import Encoding


def tokenize(tokenizer: Any, texts: Sequence[str], pairs: Sequence[str] | None, max_length: int) -> Encoding:
    """Encode texts or pairs of texts, truncated to `max_length`."""
    sides = [without_frame(tokenizer, side) for side in (texts, pairs) if side is not None]
    encoded = tokenizer(*sides, truncation=True, max_length=max_length, return_attention_mask=False)

    def would_take_more(row: int) -> bool:
        longer = tokenizer(*([side[row]] for side in sides), truncation=True, max_length=max_length + 1)
        return len(longer["input_ids"][0]) > max_length

    truncated = [len(ids) == max_length and would_take_more(n) for n, ids in enumerate(encoded["input_ids"])]
    columns = {name: encoded[name] for name in ("input_ids", "token_type_ids") if name in encoded}
    return columns | {"truncated": truncated}


def without_frame(tokenizer: Any, texts: Sequence[str]) -> list[str]:
    """Strip the special tokens that open and end a text, which would be doubled when they are added."""
    starts = [*filter(None, [tokenizer.bos_token, tokenizer.cls_token])]
    ends = [*filter(None, [tokenizer.eos_token, tokenizer.sep_token])]

    def stripped(text: str) -> str:
        text = next((text.removeprefix(start) for start in starts if text.startswith(start)), text)
        return next((text.rstrip().removesuffix(end) for end in ends if text.rstrip().endswith(end)), text)

    return [*map(stripped, texts)]
