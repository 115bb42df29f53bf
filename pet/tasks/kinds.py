"""From a task's config to the class of its kind."""

import math
from dataclasses import dataclass, fields
from functools import cache
from typing import Any, Literal

from pydantic import NonNegativeFloat, PositiveFloat

from pet.config.task import TaskConfig
from pet.config.typed import as_plain, locate
from pet.errors import UserError, did_you_mean
from pet.tasks.aspect import Aspect
from pet.tasks.autoencoder import Autoencoder
from pet.tasks.causal import Causal
from pet.tasks.classification import Classification
from pet.tasks.decoder_choices import ChoiceByLetter, ChoiceByLikelihood
from pet.tasks.facts import Facts
from pet.tasks.final_answers import LIKELIHOOD
from pet.tasks.multilabel import MultiLabel
from pet.tasks.multiple_choice import MultipleChoice
from pet.tasks.question_answering import QuestionAnswering
from pet.tasks.regression import Regression
from pet.tasks.seq2seq import Seq2Seq
from pet.tasks.spans import Spans
from pet.tasks.task import KindOptions, Task
from pet.tasks.token_classification import TokenClassification

_KINDS: dict[str, type[Task]] = {
    "classification": Classification,
    "multilabel": MultiLabel,
    "regression": Regression,
    "multiple_choice": MultipleChoice,
    "aspect": Aspect,
    "spans": Spans,
    "token_classification": TokenClassification,
    "question_answering": QuestionAnswering,
    "seq2seq": Seq2Seq,
    "causal": Causal,
    "autoencoder": Autoencoder,
    "facts": Facts,
}
# Under these values of task.answer, a multiple choice needs no new head.
_CHOICE_BY: dict[str, type[Task]] = {"choice": ChoiceByLetter, LIKELIHOOD: ChoiceByLikelihood}
# The presets set these values before the kind is known.
_BEFORE_THE_KIND = {"standardize": True, "chat": "auto"}


@dataclass(frozen=True)
class MixtureOptions(KindOptions):
    mixing: Literal["proportional", "uniform", "temperature"] = "proportional"
    temperature: PositiveFloat | None = None
    weights: list[NonNegativeFloat] | None = None

    @property
    def effective_temperature(self) -> float:
        """Return the temperature, of which the other two ways of mixing are the extremes."""
        return {"proportional": 1.0, "uniform": math.inf, "temperature": self.temperature or 2.0}[self.mixing]

    def spec(self) -> dict[str, Any]:
        temperature = {"temperature": self.effective_temperature} if self.mixing == "temperature" else {}
        return {"weights": self.weights, "mixing": self.mixing, **temperature}


def kind_of(config: TaskConfig) -> type[Task]:
    if config.target:
        return locate(config.target, Task, "task._target_")  # type: ignore[type-abstract]
    if config.kind not in _KINDS:
        raise UserError(
            f"Unknown task.kind '{config.kind}'.{did_you_mean(config.kind, _KINDS)} "
            f"The choices are {', '.join(_KINDS)}."
        )
    if config.kind == "multiple_choice" and (answer := config.settings.get("answer")):
        if answer not in [*_CHOICE_BY]:
            raise UserError(
                f"A multiple choice takes task.answer=choice, likelihood or null, not {answer!r}."
            )
        return _CHOICE_BY[answer]
    return _KINDS[config.kind]


def load_task(config: TaskConfig) -> Task:
    kind = kind_of(config)
    refuse_unread_keys(config, kind.settings_class)
    return kind(config)


@cache
def idle_settings() -> dict[str, Any]:
    """Return the flat keys of all of pet's kinds, each with the value at which it does nothing."""
    classes: list[type[KindOptions]] = [MixtureOptions, *(kind.settings_class for kind in _KINDS.values())]
    return {key: value for cls in classes for key, value in as_plain(cls()).items()}


def refuse_unknown_keys(config: TaskConfig, prefix: str) -> None:
    """Refuse a flat key that no kind has, which can be told before any rows show the kind."""
    own = fields(kind_of(config).settings_class) if config.target else ()
    for key in sorted(config.settings.keys() - idle_settings().keys() - {field.name for field in own}):
        raise UserError(f"Unknown key {prefix}{key}: nothing would read it. `pet --help` lists the keys.")


def refuse_unread_keys(config: TaskConfig, own: type[KindOptions]) -> None:
    """Refuse another kind's key, unless it has the value at which it does nothing."""
    idle = idle_settings()
    for key in sorted((config.settings.keys() & idle) - {field.name for field in fields(own)}):
        if config.settings[key] not in (idle[key], _BEFORE_THE_KIND.get(key, idle[key])):
            raise UserError(f"task.{key} means nothing to task.kind={config.kind_name}. Drop or change one.")
