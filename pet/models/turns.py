"""The token with which a chat template ends the assistant's turn."""

from functools import lru_cache
from typing import Any


@lru_cache(4)
def end_of_turn(tokenizer: Any) -> str | None:
    """Return the token, or None if there is no template or it ends a turn with plain text."""
    from jinja2 import TemplateError

    if not tokenizer.chat_template:
        return None
    chat = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]
    try:
        text = tokenizer.apply_chat_template(chat, tokenize=False).rstrip()
    except TemplateError:
        return None
    return max(
        filter(text.endswith, map(str, tokenizer.added_tokens_decoder.values())), key=len, default=None
    )
