"""The tasks of a run. Most runs have one; those of a multi-task run share the backbone and the delta."""

import re
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean
from typing import Any

from pet.config.task import TaskConfig
from pet.data.dataset import role_of
from pet.errors import UserError, did_you_mean
from pet.metrics import FRACTION, MEAN, scale_of
from pet.models.heads import TaskHead
from pet.tasks.kinds import MixtureOptions, load_task, refuse_unknown_keys, refuse_unread_keys
from pet.tasks.task import Task


class Tasks:
    def __init__(self, config: TaskConfig) -> None:
        check_task_keys(config)
        self.config = config
        self._parts = [*map(load_task, config.parts)]
        self.settings = MixtureOptions.of(config)
        self.heads = [_in_mixture(task) if config.tasks else task.head() for task in self]
        for task in self._parts if config.tasks and config.metric == MEAN else []:
            if scale_of(task.config.metric, {}) != FRACTION:
                raise UserError(
                    f"{task.config.name} selects by {task.config.metric}, which is no score to average. "
                    "Give it another metric, or set task.metric=loss."
                )

    def __getitem__(self, task_index: int) -> Task:
        return self._parts[task_index]

    def __iter__(self) -> Iterator[Task]:
        return iter(self._parts)

    @property
    def several(self) -> bool:
        return bool(self.config.tasks)

    @property
    def fitted(self) -> list[dict[str, Any]]:
        return [task.fitted for task in self]

    @fitted.setter
    def fitted(self, saved: Sequence[Mapping[str, Any]]) -> None:
        for task, values in zip(self, saved, strict=False):
            task.fitted = dict(values)

    @property
    def cache_key(self) -> Any:
        return self.config, self._parts

    @property
    def weights(self) -> list[float]:
        return self.settings.weights or [1.0] * len(self._parts)

    def splits(self, role: str) -> list[str]:
        """Name each task's train, validation or test split."""
        return [f"{role}.{task.config.name}" for task in self] if self.several else [role]

    def index_of(self, name: str | None) -> int:
        """Find the task that a user names. The only one need not be named."""
        names = [task.config.name for task in self]
        if name is None and not self.several:
            return 0
        if name not in names:
            fault = f"has no task '{name}'.{did_you_mean(name, names)}" if name else "has several tasks."
            raise UserError(f"The run {fault} Name one with --task (task= in Python): {', '.join(names)}.")
        return names.index(name)

    def overall(self, metrics: Sequence[Mapping[str, float]]) -> dict[str, float]:
        """Combine the tasks' metrics into those by which the run is chosen and compared."""
        if not self.several:
            return dict(metrics[0])
        mains = [own[task.config.metric] for task, own in zip(self, metrics, strict=True)]
        loss = {"loss": fmean([own["loss"] for own in metrics], self.weights)}
        return {MEAN: fmean(mains, self.weights)} | loss if self.config.metric == MEAN else loss

    def with_overall(self, by_split: Mapping[str, dict[str, float]]) -> dict[str, dict[str, float]]:
        """Add `test` beside `test.rte` and `test.mrpc`, and so on."""
        roles = dict.fromkeys(map(role_of, by_split))
        whole = [role for role in roles if all(split in by_split for split in self.splits(role))]
        return dict(by_split) | {
            role: self.overall([by_split[s] for s in self.splits(role)]) for role in whole
        }

    def in_one(self, metrics: Sequence[Mapping[str, float]]) -> dict[str, float]:
        """Return `overall`, and each task's main metric under a name such as `rte/accuracy`."""
        if not self.several:
            return self.overall(metrics)
        return self.overall(metrics) | {
            f"{t.config.name}/{t.config.metric}": own[t.config.metric]
            for t, own in zip(self, metrics, strict=True)
        }

    def shares(self, steps_per_epoch: Sequence[int]) -> list[float]:
        """Return each task's share of the steps, in any unit."""
        power = 1 / self.settings.effective_temperature
        return [(steps / max(steps_per_epoch)) ** power for steps in steps_per_epoch]


def _in_mixture(task: Task) -> TaskHead:
    if head := task.head().in_mixture():
        return head
    raise UserError(
        f"Each task of a mixture has a head, and {task.config.name} generates text. Run it alone."
    )


def check_task_keys(config: TaskConfig) -> None:
    refuse_unknown_keys(config, "task.")
    for number, task in enumerate(config.tasks):
        refuse_unknown_keys(task, f"task.tasks.{number}.")
    names, own = [task.name for task in config.tasks], MixtureOptions.of(config)
    if own.temperature and own.mixing != "temperature":
        raise UserError(
            f"task.temperature={own.temperature:g} needs task.mixing=temperature. Add that. "
            "It is for several tasks: to sample text, use `pet predict --temperature`."
        )
    if config.kind != "multi":
        if names or own.weights or own.mixing != "proportional":
            raise UserError(
                "task.tasks, task.mixing and task.weights are for several tasks, as in task=[rte,mrpc]."
            )
        return
    refuse_unread_keys(config, MixtureOptions)
    if len(names) < 2 or any(task.kind == "multi" for task in config.tasks):
        raise UserError("A multi-task run needs two or more single tasks, as in task=[rte,mrpc].")
    if len({name.lower() for name in names}) < len(names) or not all(
        re.fullmatch(r"[\w-]+", n) for n in names
    ):
        raise UserError(
            f"The tasks of a run need different names of letters, digits, - and _, not {', '.join(names)}. "
            "Give each its own, as in task=[{name:a,train:a.csv},{name:b,train:b.csv}]."
        )
    if own.weights and (len(own.weights) != len(names) or not any(own.weights)):
        raise UserError(f"task.weights needs a number for each of {', '.join(names)}, and not all 0.")
    if config.metric not in (MEAN, "loss") or config.metrics:
        raise UserError(
            f"A multi-task run selects by task.metric={MEAN} or loss, and each task has its own metrics."
        )
    if any(
        getattr(config, key) for key in ("train", "validation", "test", "text", "label", "labels", "group")
    ):
        raise UserError(
            "Files and columns belong to one of the tasks, as in task=[rte,{name:mine,train:a.csv}]."
        )
