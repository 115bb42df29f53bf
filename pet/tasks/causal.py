"""A decoder goes on from a prompt, replies in a chat, or learns plain text. The loss is on its own part."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from pet.data.cells import Cells
from pet.data.rows import Row
from pet.data.spelling import is_chat
from pet.data.tokenizing import without_frame
from pet.data.tokens import Encoding, as_columns
from pet.errors import UserError
from pet.models.heads import CausalHead, TaskHead
from pet.tasks.chat import (
    ASSISTANT,
    UNTRAINED,
    Message,
    encode_chat,
    read_messages,
    refuse_bad_replies,
    with_row_settings,
)
from pet.tasks.task import KindOptions
from pet.tasks.writing import PromptOptions, WritingTask

# Of a row that is too long, a prompt gets no more than this share, so that there is room for what follows.
_PROMPT_SHARE = 0.75


@dataclass(frozen=True)
class CausalOptions(PromptOptions):
    chat: bool | Literal["auto"] | None = None


class Causal(WritingTask):
    settings_class: ClassVar[type[KindOptions]] = CausalOptions
    usual_metrics: ClassVar[Sequence[str]] = ["perplexity", "token_accuracy", "exact_match", "bleu"]
    plain_columns: ClassVar[Sequence[str]] = ["text"]

    def head(self) -> TaskHead:
        return CausalHead(example=self.prompted("A text."), chat=bool(self.settings.chat))

    @property
    def is_plain_text(self) -> bool:
        return not (self.config.label or self.settings.chat)

    def possible_metrics(self) -> list[str]:
        """Leave out the metrics of generated text where there is no label to compare it with."""
        if self.is_plain_text and self.extract:
            raise UserError(
                "task.answer needs a label to compare with, and plain text has none. Set task.label."
            )
        return super().possible_metrics()[: 2 if self.is_plain_text else None]

    def read_inputs(self, cells: Cells) -> Row:
        """Read texts verbatim, since spaces matter where one goes on from another."""
        if not self.settings.chat:
            return Row.of(cells.texts(verbatim=True)[0])
        context, _ = self._chat(cells)
        if not context:
            raise ValueError("the chat has no message before the assistant's. Add one, or remove the row.")
        untrained = [place for place, message in enumerate(context) if UNTRAINED in message]
        messages = [{"role": message["role"], "content": message["content"]} for message in context]
        return Row({"messages": messages, **({UNTRAINED: untrained} if untrained else {})})

    def example_row(self, text: str, other: str) -> Row:
        return Row(
            {"messages": [{"role": "user", "content": text}]} if self.settings.chat else {"text": text}, other
        )

    def quote(self, row: Row) -> dict[str, Any]:
        """Quote a chat by its last message, since chats often begin alike."""
        messages = row.inputs.get("messages")
        return super().quote(row) | ({"text": messages[-1]["content"]} if messages else {})

    def find_label(self, cells: Cells) -> str | None:
        if self.is_plain_text:
            return self.read_inputs(cells).text
        refuse_bad_replies(cells, self.config.label, bool(self.settings.chat))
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

    def encode(self, tokenizer: Any, rows: Sequence[Row], max_length: int) -> Encoding:
        """Give a row without a label an empty answer."""
        end = [tokenizer.eos_token_id]
        if self.settings.chat:
            chats = (encode_chat(tokenizer, row.label or "", **row.inputs) for row in rows)
            return as_columns([_joined(*chat, max_length) for chat in chats])
        prompts = [self.prompted(row.text) for row in rows]
        if not self.is_plain_text:
            return encode_completions(tokenizer, prompts, [row.label or "" for row in rows], end, max_length)
        # The first token of a row is never predicted.
        start, texts = _opening(tokenizer) or _boundary(tokenizer), without_frame(tokenizer, prompts)
        return as_columns([_plain([*start, *text], end, max_length) for text in _ids(tokenizer, texts)])


def encode_completions(
    tokenizer: Any, prompts: list[str], answers: list[str], end: list[int], max_length: int
) -> Encoding:
    start = _opening(tokenizer)
    texts = [
        (text if text[: len(start)] == start else [*start, *text]) or _boundary(tokenizer)
        for text in _ids(tokenizer, prompts)
    ]
    pairs = zip(texts, _ids(tokenizer, without_frame(tokenizer, answers)), strict=True)
    return as_columns(
        [_joined(text, [False] * len(text), [*answer, *end], max_length) for text, answer in pairs]
    )


def _joined(prompt: list[int], own: list[bool], answer: list[int], max_length: int) -> dict[str, Any]:
    """Encode a row. If it is too long, a long prompt loses its middle, since its ends say what is asked."""
    most, own = int(_PROMPT_SHARE * max_length), [False, *own[1:]]
    if is_cut := len(prompt) > max(most, max_length - len(answer)):
        head = max(1, most // 4)
        prompt, own = prompt[:head] + prompt[head - most :], own[:head] + own[head - most :]
    return _encoded(prompt, own, answer, max_length, is_cut)


def _plain(text: list[int], end: list[int], max_length: int) -> dict[str, Any]:
    """Encode a text that is all predicted, and that the model goes on from as a whole."""
    return _encoded(text, [False, *[True] * (len(text) - 1)], end, max_length, False)


def _encoded(given: list[int], own: list[bool], answer: list[int], most: int, is_cut: bool) -> dict[str, Any]:
    """Join the tokens. `is_answer` marks those that the model is not shown when it generates."""
    in_answer = [True] * len(answer)
    return {
        "input_ids": [*given, *answer][:most],
        "is_target": [*own, *in_answer][:most],
        "is_answer": ([False] * len(given) + in_answer)[:most],
        "truncated": is_cut or len(given) + len(answer) > most,
    }


def _ids(tokenizer: Any, texts: list[str]) -> list[list[int]]:
    return tokenizer(texts, add_special_tokens=False, verbose=False)["input_ids"]


def _opening(tokenizer: Any) -> list[int]:
    """Return the tokens that the tokenizer puts before a text."""
    encoded = tokenizer("a", return_special_tokens_mask=True)
    return encoded["input_ids"][: encoded["special_tokens_mask"].index(0)]


def _boundary(tokenizer: Any) -> list[int]:
    return [tokenizer.eos_token_id if tokenizer.bos_token_id is None else tokenizer.bos_token_id]
