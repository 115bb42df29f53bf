"""The classes of a task, and the ways in which a source may spell each."""

from collections.abc import Iterable, Sequence
from heapq import nlargest
from typing import Any

from pet.config.task import TaskConfig
from pet.data.sources.tables import MOST_CLASSES
from pet.data.spelling import label_key, quoted, readings
from pet.errors import UserError, did_you_mean

_ALL_SCORES_UP_TO, _TOP_SCORES = 256, 20


class Classes:
    def __init__(self, config: TaskConfig) -> None:
        self.names = config.labels or []
        self._numbers = {label_key(name): number for number, name in enumerate(self.names)}
        if len(self.names) < 2 or len(self._numbers) < len(self.names):
            raise UserError(
                "task.labels must name two or more different classes, as in task.labels=[no,yes]."
            )
        if len(self.names) > MOST_CLASSES:
            raise UserError(f"task.labels has {len(self.names):,} classes, and pet takes {MOST_CLASSES:,}.")
        for spelling, name in config.spellings.items():
            if label_key(name) not in self._numbers:
                raise UserError(
                    f"task.spellings has the class '{name}', which task.labels lacks. Add it there."
                )
            self._numbers.setdefault(label_key(spelling), self._numbers[label_key(name)])
        # A benchmark fixes the order of its classes. Among others, a number could mean any.
        self._numbered = not (config.train or config.spellings or any(map(readings, self.names)))
        if self._numbered:
            self._numbers |= {str(number): number for number in range(len(self.names))}

    def number_of(self, value: Any) -> int:
        if (number := self._numbers.get(label_key(value))) is not None:
            return number
        hint = (
            f", or its number from 0 to {len(self.names) - 1}"
            if self._numbered
            else ", or train with it in task.labels"
        )
        names = ", ".join(self.names) if len(self.names) <= 30 else quoted(self.names)
        is_hidden = isinstance(value, str) and len(self.names) > 30
        near = did_you_mean(value[:200], self.names) if is_hidden else ""
        raise ValueError(f"unknown label {value!r:.60}.{near} Use one of {names}{hint}.")

    def scores(self, chances: Sequence[float], kept: Iterable[int]) -> dict[str, float]:
        """Name the scores. Of very many classes, give only the highest, and those in `kept`."""
        numbers: Iterable[int] = range(len(self.names))
        if len(self.names) > _ALL_SCORES_UP_TO:
            numbers = sorted({*nlargest(_TOP_SCORES, numbers, key=chances.__getitem__), *kept})
        return {self.names[number]: chances[number] for number in numbers}

    @property
    def ranking_metrics(self) -> list[str]:
        """List the metrics that need every class's score, if predictions have those."""
        return ["roc_auc", "average_precision"] if len(self.names) <= _ALL_SCORES_UP_TO else []

    def head_settings(self, problem: str) -> dict[str, Any]:
        return {
            "problem_type": problem,
            "id2label": dict(enumerate(self.names)),
            "label2id": {name: number for number, name in enumerate(self.names)},
        }
