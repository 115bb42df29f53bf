"""Chats: lists of messages as people save them, and their tokens under a model's own template."""

from collections.abc import Sequence
from typing import Any

from pet.config.task import TaskConfig, column_names
from pet.data.cells import Cells
from pet.data.spelling import is_blank, label_key
from pet.data.tokenizing import without_frame
from pet.errors import UserError, first_line
from pet.models.turns import end_of_turn

Message = dict[str, str]

ASSISTANT = "assistant"
UNTRAINED = "untrained"  # A message has this key if it is to get no labels.
SYSTEM_COLUMNS = ["system", "system_prompt", "system_message"]
_ROLES = {
    **{role: role for role in ("system", "developer", "user", "tool")},
    **{"human": "user", "observation": "tool"},
    **dict.fromkeys([ASSISTANT, "gpt", "model", "bot", "chatbot"], ASSISTANT),
}
# Under these keys, a file says whether a turn is to be learnt, or whether a reply is a good one.
_WEIGHTS = ["weight", "train", "training", "train_on_turn", "trainable", "loss", "loss_mask", "label"]
_VERDICTS = ["label", "kto_tag", "weight"]
_THOUGHTS = ["reasoning", "reasoning_content", "thinking"]


def read_messages(cells: Cells, given: Sequence[Any]) -> list[Message]:
    messages = []
    for number, message in enumerate(given, start=1):
        found = message if isinstance(message, dict) else {}
        role, content = found.get("role", found.get("from")), found.get("content", found.get("value"))
        if thought := next(filter(found.get, _THOUGHTS), None):
            raise ValueError(
                f"message {number} has '{thought}'. Write that into its content, or remove the key."
            )
        if found.get("tool_calls") or found.get("function_call") or role in ("function_call", "tool_call"):
            raise ValueError(
                f"message {number} calls a tool. Write the call as its content, or remove the row."
            )
        if isinstance(content, list):  # OpenAI's files have parts.
            parts = [part.get("text") if isinstance(part, dict) else part for part in content]
            if not all(isinstance(part, str) for part in parts):
                raise ValueError(f"message {number} has a part that is no text. Remove that part.")
            content = "".join(map(str, parts))
        if not (isinstance(role, str) and isinstance(content, str)):
            raise ValueError(
                f'message {number} lacks a role or a text. Write it as {{"role": "user", "content": "..."}}.'
            )
        role = cells.text(role, "role").lower()
        if role not in _ROLES:
            raise ValueError(
                f"message {number} has the role {role!r:.40}. Make it system, user or assistant."
            )
        messages.append({"role": _ROLES[role], "content": cells.text(content, "content", True)})
        if _ROLES[role] == ASSISTANT:
            weights = [found[key] for key in _WEIGHTS if found.get(key) is not None]
            if not all(weight in (0, 1) for weight in weights):
                raise ValueError(f"message {number} has a weight other than 0 or 1. Make it one of those.")
            if 0 in weights or found.get("mask") or found.get("masked"):
                messages[-1][UNTRAINED] = ""
    return messages


def with_row_settings(cells: Cells, messages: list[Message], task: TaskConfig) -> list[Message]:
    """Take in the system prompt and the tools, which some files keep in columns beside the messages."""
    for column in filter(None, map(cells.find, ["tools", "functions"])):
        if not is_blank(tools := cells.value(column, "task.text")) and tools not in ([], "[]"):
            raise ValueError(
                f"the row has '{column}'. Describe them in a system message, or remove the column."
            )
    for column in filter(None, map(cells.find, SYSTEM_COLUMNS)):
        if column not in column_names(task.text) and not is_blank(value := cells.value(column, "task.text")):
            system = {"role": "system", "content": cells.text(value, column, True)}
            if messages[0]["role"] == "system" and messages[0] != system:
                raise ValueError(f"the row has a system message, and another in '{column}'. Remove one.")
            return messages if messages[0] == system else [system, *messages]
    return messages


def refuse_bad_replies(cells: Cells, label: object, is_chat: bool) -> None:
    for column in filter(None, map(cells.find, _VERDICTS)):
        is_bad = label_key(cells.value(column, "task.label")) in ("false", "0")
        if is_bad and column != label and (is_chat or label == "completion"):
            raise ValueError(f"'{column}' marks the reply as a bad one. Remove the row, or the column.")


def encode_chat(
    tokenizer: Any, reply: str, messages: list[Message], untrained: Sequence[int] = ()
) -> tuple[list[int], list[bool], list[int]]:
    """Return the tokens before the reply, which of them are the assistant's own, and the reply's tokens."""
    question, turns = _rendered(tokenizer, messages, asks=True), []
    reply = without_frame(tokenizer, [reply.removesuffix(end_of_turn(tokenizer) or "")])[0]
    for place, message in enumerate(messages):
        if place and message["role"] == ASSISTANT and place not in untrained:
            before = _rendered(tokenizer, messages[:place], asks=True)
            turn = _turn(tokenizer, before, messages[: place + 1])
            # Some templates write earlier turns in another way than the last. Those then have no labels.
            if question.startswith(before + turn):
                turns.append(range(len(before), len(before + turn)))
    encoded = tokenizer(question, add_special_tokens=False, return_offsets_mapping=bool(turns))
    own = [any(start in turn for turn in turns) for start, _ in encoded.get("offset_mapping", [])]
    answer = _turn(tokenizer, question, [*messages, {"role": ASSISTANT, "content": reply}])
    ids = encoded["input_ids"]
    return ids, own or [False] * len(ids), tokenizer(answer, add_special_tokens=False)["input_ids"]


def _turn(tokenizer: Any, before: str, messages: list[Message]) -> str:
    """Return the last message as the model is to generate it, up to the token that ends it."""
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
            f"({first_line(error)}). Fix or remove its row."
        ) from error
