"""A decoder goes on from a prompt, replies in a chat, or learns plain text. What it is to write counts."""

import json
from collections.abc import Sequence
from typing import Any, ClassVar

from pet.data.cells import Cells
from pet.data.rows import Row
from pet.data.spelling import is_chat
from pet.data.tokens import ANSWER, TARGET, Tokens, bare
from pet.models.head_shape import Writing
from pet.tasks.chat import (
    ASSISTANT,
    UNTRAINED,
    Message,
    encode_chat,
    read_messages,
    refuse_bad_replies,
    with_row_settings,
)
from pet.tasks.writing import WritingTask

# Of a row that is too long, a prompt gets no more than this share, so that there is room for what follows.
_PROMPT_SHARE = 0.75


class Causal(WritingTask):
    usual_metrics: ClassVar[Sequence[str]] = ["perplexity", "token_accuracy", "exact_match", "bleu"]
    own_keys: ClassVar[Sequence[str]] = [*WritingTask.own_keys, "prompt", "chat"]
    plain_columns: ClassVar[Sequence[str]] = ["text"]

    @property
    def writing(self) -> Writing:
        return Writing("causal")

    @property
    def is_plain_text(self) -> bool:
        return not (self.config.label or self.config.chat)

    def possible_metrics(self) -> list[str]:
        """Plain text has nothing to compare a written text with."""
        return super().possible_metrics()[: 2 if self.is_plain_text else None]

    def read_inputs(self, cells: Cells) -> Row:
        """Spaces matter where one text goes on from another. A chat's text is its messages, as JSON."""
        if not self.config.chat:
            return Row(0, cells.texts(verbatim=True)[0], None, None)
        context, _ = self._chat(cells)
        if not context:
            raise ValueError("the chat has no message before the assistant's. Add one, or remove the row.")
        return Row(0, json.dumps(context, ensure_ascii=False), None, None)

    def find_label(self, cells: Cells) -> str | None:
        if self.is_plain_text:
            return self.read_inputs(cells).text
        refuse_bad_replies(cells, self.config)
        if self.config.label:
            if is_chat(value := cells.label()):
                if len(replies := read_messages(cells, value)) > 1:
                    raise ValueError(f"'{cells.label_column}' has several messages. Move all but the last.")
                return replies[0]["content"]
            return None if value is None else cells.text(value, cells.label_column, True)
        if (reply := self._chat(cells)[1]) is None and not cells.is_new:
            raise ValueError(
                "the chat does not end with a message of the assistant. Add one, or remove the row."
            )
        return reply

    def _chat(self, cells: Cells) -> tuple[list[Message], str | None]:
        if (given := cells.chat()) is None:
            given = [{"role": "user", "content": self.prompted(cells.texts(verbatim=True)[0])}]
        *before, last = messages = with_row_settings(cells, read_messages(cells, given), self.config)
        has_reply = last["role"] == ASSISTANT and not self.config.label
        if has_reply and UNTRAINED in last and not cells.is_new:
            raise ValueError("the last reply is marked as not to be trained on. Remove it, or the row.")
        return (before, last["content"]) if has_reply else (messages, None)

    def encode(self, tokenizer: Any, rows: Sequence[Row], max_length: int) -> Tokens:
        """A row without a label has an empty answer."""
        end = [tokenizer.eos_token_id]
        if self.config.chat:
            chats = (encode_chat(tokenizer, json.loads(row.text), row.label or "") for row in rows)
            return Tokens.of([_joined(*chat, max_length) for chat in chats])
        # The first token of a row is never predicted.
        start = _opening(tokenizer)
        prompts = [self.prompted(row.text) for row in rows]
        texts = _ids(tokenizer, bare(tokenizer, prompts) if self.is_plain_text else prompts)
        if self.is_plain_text:
            return Tokens.of(
                [_plain([*(start or _boundary(tokenizer)), *text], end, max_length) for text in texts]
            )
        texts = [
            (text if text[: len(start)] == start else [*start, *text]) or _boundary(tokenizer)
            for text in texts
        ]
        answers = _ids(tokenizer, bare(tokenizer, [row.label or "" for row in rows]))
        return Tokens.of(
            [
                _joined(prompt, [False] * len(prompt), [*answer, *end], max_length)
                for prompt, answer in zip(texts, answers, strict=True)
            ]
        )


_Encoded = tuple[list[int], list[int], bool]


def _joined(prompt: list[int], own: list[bool], answer: list[int], max_length: int) -> _Encoded:
    """Of a row that is too long, a long prompt loses its middle: its ends say what is asked."""
    most = int(_PROMPT_SHARE * max_length)
    marks = [0, *(TARGET * flag for flag in own[1:])]
    if is_cut := len(prompt) > max(most, max_length - len(answer)):
        head = max(1, most // 4)
        prompt, marks = (each[:head] + each[head - most :] for each in (prompt, marks))
    kept = answer[: max_length - len(prompt)]
    return [*prompt, *kept], marks + [TARGET | ANSWER] * len(kept), is_cut or len(kept) < len(answer)


def _plain(text: list[int], end: list[int], max_length: int) -> _Encoded:
    """All of the text is predicted, and all of it is what the model goes on from."""
    marks = [0, *[TARGET] * (len(text) - 1), TARGET | ANSWER]
    return [*text, *end][:max_length], marks[:max_length], len(marks) > max_length


def _ids(tokenizer: Any, texts: list[str]) -> list[list[int]]:
    return tokenizer(texts, add_special_tokens=False, verbose=False)["input_ids"]


def _opening(tokenizer: Any) -> list[int]:
    """What the tokenizer puts before a text."""
    encoded = tokenizer("a", return_special_tokens_mask=True)
    return encoded["input_ids"][: encoded["special_tokens_mask"].index(0)]


def _boundary(tokenizer: Any) -> list[int]:
    return [tokenizer.eos_token_id if tokenizer.bos_token_id is None else tokenizer.bos_token_id]
