"""One of several texts for each question. The model scores each beside the question, on its own."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, chain, pairwise, starmap
from typing import Any, ClassVar

import numpy as np

from pet.config.task import Columns, TaskConfig, column_names
from pet.data.cells import Cells
from pet.data.rows import Row
from pet.data.spelling import as_list, is_blank, label_key
from pet.data.tokenizing import tokenize
from pet.data.tokens import Encoding
from pet.errors import UserError
from pet.models.heads import ChoiceHead, TaskHead
from pet.tasks.classification import Classification
from pet.tasks.task import KindOptions

_PROMPT = re.compile(r"[^:]*: (.*\sAnswer1: .*)\sAnswer format: .*", re.DOTALL)


@dataclass(frozen=True)
class ChoiceOptions(KindOptions):
    choices: Columns = None
    connectives: dict[str, str] = field(default_factory=dict)

    outside_identity: ClassVar[Collection[str]] = ["choices", "connectives"]


class MultipleChoice(Classification):
    """Its classes are the places of the choices."""

    usual_metrics: ClassVar[Sequence[str]] = ["accuracy"]
    settings_class: ClassVar[type[KindOptions]] = ChoiceOptions

    def __init__(self, config: TaskConfig) -> None:
        if not (columns := choice_columns(config)):
            raise UserError("task.kind=multiple_choice needs the choices. Set task.choices=[first,second].")
        super().__init__(config)
        if len(columns) not in (1, len(self.names)):
            raise UserError(f"task.labels must have a name for each of the {len(columns)} task.choices.")

    def possible_metrics(self) -> list[str]:
        return [*super().possible_metrics(), "answer_accuracy"]

    def read_inputs(self, cells: Cells) -> Row:
        text, pair = (listed[0], None) if (listed := _listed_in_prompt(cells)) else cells.texts()
        if pair and (words := {label_key(key): word for key, word in self.settings.connectives.items()}):
            if label_key(pair) not in words:
                raise ValueError(
                    f"expected {' or '.join(words)} in {self.config.text_pair!r}, not {pair!r:.40}."
                )
            pair = words[label_key(pair)]
        choices = choices_in(cells, column_names(self.settings.choices))
        if not 2 <= len(choices) <= len(self.names) or any(map(is_blank, choices)):
            raise ValueError(
                f"expected 2 to {len(self.names)} choices, with no gap among them. Fix or remove the row."
            )
        return Row.of(f"{text} {pair}" if pair else text, choices=choices)

    def find_label(self, cells: Cells) -> Any:
        """Find the choice by its name, by a spelling of that, or by its own text."""
        if (value := cells.label()) is None:
            return None
        choices = [*map(label_key, choices_in(cells, column_names(self.settings.choices)))]
        # Where answers are numbers or letters, only task.spellings can say that they are places.
        by_text = label_key(value) in choices and self.config.train and not self.config.spellings
        place = choices.index(label_key(value)) if by_text else self.read_label(value)
        if place >= len(choices):
            raise ValueError(f"the label {value!r:.60} names a choice that the row lacks. Fix it.")
        return self.names[place]

    def encode(self, tokenizer: Any, rows: Sequence[Row], max_length: int) -> Encoding:
        """Give each row a sequence for each choice."""
        texts, choices = zip(
            *((row.text, choice) for row in rows for choice in row.inputs["choices"]), strict=True
        )
        return joined_by_row(tokenize(tokenizer, texts, choices, max_length), rows)

    def head(self) -> TaskHead:
        settings = {"id2label": {0: "score"}, "label2id": {"score": 0}}
        return ChoiceHead(settings=settings, pairs=True, choices=len(self.names))

    def example_row(self, text: str, other: str) -> Row:
        return Row.of(text, choices=[other, text])

    def linear_model(self, features: Any, labels: Sequence[int], strength: float) -> None:
        """Fit none, since a question's words say nothing about the place of its answer."""


def joined_by_row(each: Encoding, rows: Sequence[Row]) -> Encoding:
    """Turn an encoding of each choice into one of each row."""
    truncated = each.pop("truncated")
    spans = [*starmap(slice, pairwise(accumulate((len(row.inputs["choices"]) for row in rows), initial=0)))]
    each["starts_sequence"] = [np.arange(len(ids)) == 0 for ids in each["input_ids"]]
    for span in spans:
        each["starts_sequence"][span.start][0] = False
    joined = {name: [[*chain(*column[span])] for span in spans] for name, column in each.items()}
    return joined | {"truncated": [any(truncated[span]) for span in spans]}


def choice_columns(config: TaskConfig) -> tuple[str, ...]:
    return column_names(ChoiceOptions.of(config).choices)


def _listed_in_prompt(cells: Cells) -> list[str]:
    """Return the question and its choices, if the row has only a prompt in the form of Hu et al. 2023."""
    column = cells.first_text() is None and cells.find("instruction")
    found = column and _PROMPT.fullmatch(cells.text(cells.value(column, "task.text"), column))
    return [part.strip() for part in re.split(r"\s+Answer\d: ", found[1])] if found else []


def choices_in(cells: Cells, columns: Sequence[str]) -> list[str]:
    """Read them from a column each, of which the last may be empty, or from one column with a list."""
    if listed := _listed_in_prompt(cells):
        return listed[1:]
    values = [
        cells.value(name, "task.choices") if cells.find(name) or n < 2 else None
        for n, name in enumerate(columns)
    ]
    if len(columns) == 1:
        values = as_list(values[0]) or []
    while values and is_blank(values[-1]):
        values.pop()
    return [cells.text(value, columns[0]) for value in values]
