"""A decoder answers a multiple choice without a new head: by writing a letter, or by likelihood."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from string import ascii_uppercase
from typing import Any, ClassVar

import numpy as np

from pet.config.task import TaskConfig
from pet.data.cells import Cells
from pet.data.rows import Row
from pet.data.tokens import Encoding
from pet.errors import UserError
from pet.models.heads import LikelihoodHead, TaskHead
from pet.tasks.causal import Causal, CausalOptions, encode_completions
from pet.tasks.multiple_choice import ChoiceOptions, MultipleChoice, joined_by_row
from pet.tasks.writing import PROMPT_SLOT, AnswerOptions

_LETTERS = ascii_uppercase[:8]
_INSTRUCTION = "Answer with the letter of the right choice."
_REPLY_TOKENS = 24  # This leaves an untuned model room for a sentence around its letter.


@dataclass(frozen=True)
class LetterOptions(CausalOptions, ChoiceOptions): ...


@dataclass(frozen=True)
class LikelihoodOptions(AnswerOptions, ChoiceOptions): ...


class ChoiceByLetter(Causal):
    """The prompt lists the choices by letter, and a label is the right letter."""

    settings_class = LetterOptions
    plain_columns: ClassVar[Sequence[str]] = []
    unread_keys: ClassVar[dict[str, str]] = {}

    def __init__(self, config: TaskConfig) -> None:
        self._choices = MultipleChoice(replace(config, metric="accuracy", metrics=[]))
        if len(self._choices.names) > len(_LETTERS):
            raise UserError(
                f"task.answer=choice takes up to {len(_LETTERS)} choices. Use task.answer=likelihood."
            )
        super().__init__(config)

    def search(self, max_length: int) -> dict[str, Any]:
        return super().search(_REPLY_TOKENS)

    @property
    def scored_classes(self) -> Sequence[str]:
        return []

    def read_inputs(self, cells: Cells) -> Row:
        return self._choices.read_inputs(cells)

    def find_label(self, cells: Cells) -> Any:
        return self._choices.find_label(cells)

    def read_label(self, value: Any) -> str:
        return _LETTERS[self._choices.read_label(value)]

    def strata(self, labels: Sequence[str]) -> Sequence[Hashable]:
        return labels

    def classes_of(self, label: str) -> Sequence[str]:
        return [self._choices.names[_LETTERS.index(label)]]

    def encode(self, tokenizer: Any, rows: Sequence[Row], max_length: int) -> Encoding:
        return super().encode(tokenizer, [*map(self._asked, rows)], max_length)

    def _asked(self, row: Row) -> Row:
        choices = (
            f"{letter}. {choice}" for letter, choice in zip(_LETTERS, row.inputs["choices"], strict=False)
        )
        text = "\n".join([row.text, *choices, _INSTRUCTION])
        return super().example_row(self.prompted(text) if self.settings.chat else text, row.label)

    def example_row(self, text: str, other: str) -> Row:
        return self._choices.example_row(text, other)._replace(label=_LETTERS[0])


class ChoiceByLikelihood(MultipleChoice):
    """A choice's logit is the mean log-probability of its tokens, as they follow the question and a space."""

    settings_class = LikelihoodOptions

    def head(self) -> TaskHead:
        return LikelihoodHead(example=self._prompted("A question."), chat=False, choices=len(self.names))

    def encode(self, tokenizer: Any, rows: Sequence[Row], max_length: int) -> Encoding:
        pairs = [(self._prompted(row.text), choice) for row in rows for choice in row.inputs["choices"]]
        answers = [choice if prompt[-1].isspace() else f" {choice}" for prompt, choice in pairs]
        each = encode_completions(tokenizer, [prompt for prompt, _ in pairs], answers, [], max_length)
        for flags, (_, choice) in zip(each.pop("is_target"), pairs, strict=True):
            if not np.any(flags):
                raise UserError(f"The tokenizer finds no token in the choice {choice!r:.60}. Remove its row.")
        return joined_by_row(each, rows)

    def _prompted(self, text: str) -> str:
        return (self.settings.prompt or PROMPT_SLOT).replace(PROMPT_SLOT, text)
