"""The types of the keys under `task` that all kinds share."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Annotated, Any, Literal

from pydantic import Field, PositiveFloat, model_serializer

from pet.config.typed import Options
from pet.config.values import Name, Text, Token

Columns = Name | Annotated[list[Name], Field(min_length=1)] | None
Place = Text | Annotated[list[Text], Field(min_length=2, max_length=2)]
"""A place is a file, a folder, a name on the hub, or two files whose lines belong together."""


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
        """Return whether this is a benchmark, whose columns have known spellings."""
        return bool(self.hub or self.homepage)


@dataclass(frozen=True)
class SubmissionConfig(Options):
    files: dict[str, Annotated[str, Field(pattern=r"^\w[\w.-]*$")]]
    labels: Literal["names", "lower_case", "numbers"]
    range: tuple[float, float] | None


@dataclass(frozen=True)
class TaskConfig(Options):
    name: Text
    about: str | None
    kind: Text
    target: Annotated[Text | None, Field(alias="_target_")]
    options: dict[str, Any]  # A user's kind checks these against its `options_class`.
    settings: dict[str, Any]  # A kind checks these, the remaining flat keys, against its `settings_class`.
    train: Place | None
    validation: Place | None
    test: Place | None
    text: Columns
    text_pair: Columns
    label: Columns
    labels: list[Name] | None
    spellings: dict[str, Name]
    group: Name | None
    added_tokens: list[Token]
    encoding: Name | None
    delimiter: Text | None
    decimal: Literal["point", "comma"] | None
    sheet: Name | None
    tasks: "list[TaskConfig]"
    metric: Text
    metrics: list[Text]
    epochs: PositiveFloat | Literal["auto"]
    variants: list[Annotated[str, Field(pattern=r"^\w+$")]]
    source: SourceConfig
    submission: SubmissionConfig
    # The runs and artifacts of 0.1.0 lack these. These values keep their behaviour.
    time: Name | None = None
    split_by: Literal["content", "position"] = "position"

    @model_serializer(mode="wrap")
    def _flattened(self, serialize: Callable[["TaskConfig"], dict[str, Any]]) -> dict[str, Any]:
        values = serialize(self)
        settings = values.pop("settings")
        return values | settings

    @property
    def splits_by_content(self) -> bool:
        """Return whether rows are split by content. A benchmark's never change, so they go by position."""
        return bool(self.train) and self.split_by == "content"

    @property
    def kind_name(self) -> str:
        return self.target or self.kind

    @property
    def places(self) -> dict[str, str | list[str]]:
        """Return the user's own files, folders or hub names, by split."""
        given = {"train": self.train, "validation": self.validation, "test": self.test}
        return {split: place for split, place in given.items() if place}

    @property
    def parts(self) -> "list[TaskConfig]":
        """Return the tasks of a multi-task run, or else just this one."""
        return self.tasks or [self]

    def with_settings(self, **changes: Any) -> "TaskConfig":
        return replace(self, settings=self.settings | changes)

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


def with_nested_settings(values: dict[str, Any]) -> dict[str, Any]:
    """Gather the flat keys of `values["task"]` that only some kinds read, as TaskConfig takes them."""
    shared = {"_target_", *(field.name for field in fields(TaskConfig))} - {"target", "settings"}

    def nested(task: Any) -> Any:
        if not isinstance(task, dict):
            return task
        parts = {"tasks": [*map(nested, task["tasks"])]} if isinstance(task.get("tasks"), list) else {}
        settings = {key: value for key, value in task.items() if key not in shared}
        return {key: value for key, value in task.items() if key in shared} | parts | {"settings": settings}

    return values | {"task": nested(values.get("task"))}
