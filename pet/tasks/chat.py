"""Chats: lists of messages as people save them, and their tokens under a model's own template."""

from collections.abc import Sequence
from typing import Any

from pet.data.cells import Cells
from pet.errors import UserError, first_line

Message = dict[str, str]

ASSISTANT = "assistant"
_ROLES = {"human": "user", "gpt": ASSISTANT}  # As in ShareGPT's files.


def read_messages(cells: Cells, given: Sequence[Any]) -> list[Message]:
    messages = []
    for number, message in enumerate(given, start=1):
        found = message if isinstance(message, dict) else {}
        role, content = found.get("role", found.get("from")), found.get("content", found.get("value"))
        if found.get("tool_calls") or found.get("function_call"):
            raise ValueError(
                f"message {number} calls a tool. Write the call as its content, or remove the row."
            )
        if isinstance(content, list):  # OpenAI's parts.
            parts = [part.get("text") if isinstance(part, dict) else part for part in content]
            if not all(isinstance(part, str) for part in parts):
                raise ValueError(f"message {number} has a part that is no text. Remove that part.")
            content = "".join(map(str, parts))
        if not (isinstance(role, str) and isinstance(content, str)):
            raise ValueError(
                f'message {number} lacks a role or a text. Write it as {{"role": "user", "content": "..."}}.'
            )
        role = cells.text(role, "role").lower()
        messages.append({"role": _ROLES.get(role, role), "content": cells.text(content, "content", True)})
    return messages


def encode_chat(
    tokenizer: Any, context: list[Message], reply: str
) -> tuple[list[int], list[bool], list[int]]:
    """The tokens up to the reply, which of those are the assistant's own earlier ones, and the reply's."""
    question, turns = _rendered(tokenizer, context, asks=True), []
    for place, message in enumerate(context):
        if place and message["role"] == ASSISTANT:
            before = _rendered(tokenizer, context[:place], asks=True)
            turn = _turn(tokenizer, before, context[: place + 1])
            # Some templates write earlier turns in another way than the last. Those then have no labels.
            if question.startswith(before + turn):
                turns.append(range(len(before), len(before + turn)))
    encoded = tokenizer(question, add_special_tokens=False, return_offsets_mapping=bool(turns))
    own = [any(start in turn for turn in turns) for start, _ in encoded.get("offset_mapping", [])]
    answer = _turn(tokenizer, question, [*context, {"role": ASSISTANT, "content": reply}])
    ids = encoded["input_ids"]
    return ids, own or [False] * len(ids), tokenizer(answer, add_special_tokens=False)["input_ids"]


def _turn(tokenizer: Any, before: str, messages: list[Message]) -> str:
    """The last message as the model is to write it: with the token that ends it, and nothing after that."""
    whole, content = _rendered(tokenizer, messages, asks=False), messages[-1]["content"]
    if not whole.startswith(before):
        return content + tokenizer.eos_token
    turn = whole[len(before) :].rstrip()
    has_end = turn.endswith((tokenizer.eos_token, *map(str, tokenizer.added_tokens_decoder.values())))
    return turn if has_end else turn + tokenizer.eos_token


def _rendered(tokenizer: Any, messages: list[Message], asks: bool) -> str:
    from jinja2 import TemplateError

    if not tokenizer.chat_template:
        raise UserError(
            "The rows are chats, and the model has no chat template. "
            "Choose one that has, such as model=smollm2, or give columns of prompts and completions."
        )
    try:
        return tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=asks)
    except TemplateError as error:
        raise UserError(
            f"The model's chat template refuses the chat that begins {messages[0]['content']!r:.60} "
            f"({first_line(error)}). Mend or remove its row."
        ) from error
