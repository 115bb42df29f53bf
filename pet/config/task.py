"""The types of the keys under `task`. Each kind of task says which of the optional ones it reads."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from pet.config.typed import Options
from pet.config.values import Name, Probability, Text, Token
from pet.errors import UserError

Columns = Name | Annotated[list[Name], Field(min_length=1)] | None
Place = Text | Annotated[list[Text], Field(min_length=2, max_length=2)]
"""A file, a folder or a name on the hub; or two files whose lines belong together."""
PROMPT_SLOT = "{text}"
# The keys that only some kinds read, each with the value at which it does nothing. The first shape the rows,
# whose fingerprints are in a run's identity. The others have to be there themselves.
_ROW_KEYS: dict[str, Any] = {"choices": None, "connectives": {}, "spans": [], "separator": None}
_MODEL_KEYS: dict[str, Any] = {
    **{"prompt": None, "chat": None, "label_smoothing": 0, "beams": 1, "length_penalty": 1},
    **{"max_new_tokens": None, "bottleneck": True, "noise": 0, "options": {}},
}


@dataclass(frozen=True)
class SourceConfig(Options):
    hub: Text | None
    subset: Text | None
    diagnostic: Text | None
    homepage: Text | None
    folder: Text | None
    header: list[str] | None
    generated: bool

    @property
    def is_published(self) -> bool:
        """A benchmark, whose columns have known spellings."""
        return bool(self.hub or self.homepage)


@dataclass(frozen=True)
class SubmissionConfig(Options):
    files: dict[str, Annotated[str, Field(pattern=r"^\w[\w.-]*$")]]
    labels: Literal["names", "lower_case", "numbers"]
    range: tuple[float, float] | None


@dataclass(frozen=True)
class SpanConfig(Options):
    """The columns that say where a span is: by its characters, or by its first word and its phrase."""

    inside: Literal["text", "text_pair"] = "text"
    start: Text | None = None
    end: Text | None = None
    word: Text | None = None
    phrase: Text | None = None

    def __post_init__(self) -> None:
        given = [key for key in ("start", "end", "word", "phrase") if getattr(self, key)]
        if given not in (["start", "end"], ["word", "phrase"]):
            raise UserError("Each of task.spans must name the columns start and end, or word and phrase.")


@dataclass(frozen=True)
class TaskConfig(Options):
    name: Text
    about: str | None
    kind: Text
    target: Annotated[Text | None, Field(alias="_target_")]
    options: dict[str, Any]  # Checked against the kind's own dataclass.
    train: Place | None
    validation: Place | None
    test: Place | None
    text: Columns
    text_pair: Columns
    label: Columns
    labels: list[Name] | None
    spellings: dict[str, Name]
    group: Name | None
    choices: Columns
    connectives: dict[str, str]
    spans: Annotated[list[SpanConfig], Field(max_length=6)]
    separator: Text | None
    standardize: bool
    prompt: Text | None
    chat: bool | Literal["auto"] | None
    label_smoothing: Probability
    beams: PositiveInt
    length_penalty: float
    max_new_tokens: PositiveInt | None
    bottleneck: bool
    noise: Probability
    added_tokens: list[Token]
    encoding: Name | None
    delimiter: Text | None
    decimal: Literal["point", "comma"] | None
    sheet: Name | None
    tasks: "list[TaskConfig]"
    mixing: Literal["proportional", "uniform", "temperature"]
    temperature: PositiveFloat | None
    weights: list[NonNegativeFloat] | None
    metric: Text
    metrics: list[Text]
    epochs: PositiveFloat
    variants: list[Annotated[str, Field(pattern=r"^\w+$")]]
    source: SourceConfig
    submission: SubmissionConfig
    # The runs and artifacts of 0.1.0 lack these. With these values, they do what they did then.
    time: Name | None = None
    split_by: Literal["content", "position"] = "position"

    def __post_init__(self) -> None:
        if self.prompt is not None and PROMPT_SLOT not in self.prompt:
            raise UserError(
                f"task.prompt={self.prompt!r} has no place for the text. Put {PROMPT_SLOT} where it goes."
            )

    @property
    def kind_keys(self) -> list[str]:
        """Of the keys that only some kinds read, those that are set."""
        keys = [key for key, idle in (_ROW_KEYS | _MODEL_KEYS).items() if getattr(self, key) != idle]
        return [key for key in keys if (key, self.chat) != ("chat", "auto")]

    @property
    def kind_spec(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in self.kind_keys if key in _MODEL_KEYS}

    @property
    def splits_by_content(self) -> bool:
        """A benchmark's rows never change, and so keep their cut by position."""
        return bool(self.train) and self.split_by == "content"

    @property
    def kind_name(self) -> str:
        return self.target or self.kind

    @property
    def places(self) -> dict[str, str | list[str]]:
        """The user's own files, folders or hub names, by split."""
        given = {"train": self.train, "validation": self.validation, "test": self.test}
        return {split: place for split, place in given.items() if place}

    @property
    def parts(self) -> "list[TaskConfig]":
        """The tasks of a multi-task run, or else this one."""
        return self.tasks or [self]

    @property
    def effective_temperature(self) -> float:
        """The other two ways of mixing are its extremes."""
        return {"proportional": 1.0, "uniform": math.inf, "temperature": self.temperature or 2.0}[self.mixing]

    def with_places(self, change: Callable[[str], str]) -> "TaskConfig":
        moved: dict[str, Any] = {
            split: change(place) if isinstance(place, str) else [*map(change, place)]
            for split, place in self.places.items()
        }
        return replace(self, **moved)

    def with_parts(self, parts: "list[TaskConfig]") -> "TaskConfig":
        return replace(self, tasks=parts) if self.tasks else parts[0]


def column_names(columns: str | list[str] | None) -> tuple[str, ...]:
    return (columns,) if isinstance(columns, str) else tuple(columns or ())
