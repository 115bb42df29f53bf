"""What a user may ask of predictions: to abstain when unsure, the likeliest classes, or sampled text."""

from collections.abc import Mapping
from dataclasses import dataclass
from heapq import nlargest
from math import inf
from typing import Any

from pet.errors import UserError
from pet.metrics.confidence import confidence_of
from pet.tasks import Task, WritingTask


@dataclass(frozen=True)
class Decisions:
    min_confidence: float | None = None
    top_k: int | None = None
    temperature: float | None = None
    top_p: float | None = None
    seed: int | None = None

    def check(self, task: Task) -> None:
        generates = isinstance(task, WritingTask)
        demands = {
            "min_confidence": (lambda value: 0 <= value <= 1, "from 0 to 1, such as 0.9"),
            "top_k": (lambda value: value >= 1 and not value % 1, "a whole number from 1 up"),
            "temperature": (lambda value: 0 <= value < inf, "0 or more, such as 0.7"),
            "top_p": (lambda value: 0 < value <= 1, "above 0 and at most 1, such as 0.9"),
            "seed": (lambda value: not value % 1, "a whole number"),
        }
        for key, (is_valid, demand) in demands.items():
            if (value := getattr(self, key)) is None:
                continue
            name = f"--{key.replace('_', '-')} ({key}= in Python)"
            if not (isinstance(value, int | float) and is_valid(value)):
                raise UserError(f"{name} must be {demand}, not {value!r}.")
            if key in ("min_confidence", "top_k"):
                if not task.scored_classes:
                    raise UserError(f"{name} is for a run that scores classes, unlike this one. Drop it.")
            elif not generates:
                raise UserError(f"{name} is for a run that generates text, unlike this one. Drop it.")
            elif key != "temperature" and not self.sampling:
                raise UserError(f"{name} is for sampling. Add a temperature above 0, or drop it.")

    @property
    def sampling(self) -> dict[str, Any]:
        """Return the settings of generation that replace the run's, under transformers' names."""
        if self.temperature == 0 or (self.temperature is None and self.top_p is None):
            return {}
        chosen = {"temperature": float(self.temperature or 1), "top_p": float(self.top_p or 1)}
        # transformers would otherwise draw from the likeliest 50 tokens alone.
        return {"do_sample": True, "top_k": 0, "num_beams": 1, "length_penalty": 1.0, **chosen}

    def applied_to(self, line: dict[str, Any]) -> dict[str, Any]:
        if "scores" not in line or (self.min_confidence is None and self.top_k is None):
            return line
        line = line | {"confidence": confidence_of(line)}
        if self.top_k:
            line["scores"] = likeliest(line["scores"], self.top_k)
        return line | {"prediction": None} if line["confidence"] < (self.min_confidence or 0) else line


def likeliest(scores: Mapping[str, float], count: int) -> dict[str, float]:
    return {name: scores[name] for name in nlargest(int(count), scores, key=scores.__getitem__)}
