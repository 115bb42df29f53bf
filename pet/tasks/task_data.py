"""A run's tasks together with their rows: what is inferred from them, and which of them the run gets."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pet.config.schema import DataConfig
from pet.config.task import TaskConfig
from pet.data.copies import Keys
from pet.data.dataset import Dataset, Split, in_fold, joined, load_dataset, thinned, without_seen
from pet.data.row_store import Rows
from pet.data.sources.finding import find_source
from pet.tasks.detection import inferred
from pet.tasks.detection.texts import with_framing
from pet.tasks.kinds import kind_of, load_task
from pet.tasks.mixture import Tasks, check_task_keys


@dataclass(frozen=True)
class TaskData:
    """This is the same for all seeds and folds."""

    config: TaskConfig  # This has all that was inferred.
    wholes: list[Dataset]  # Each task has one.
    columns: list[str]  # These sentences say how each of the user's own tables is read.

    @property
    def cache_key(self) -> Any:
        return Tasks(self.config), self.fingerprints

    @property
    def fingerprints(self) -> dict[str, str]:
        return {name: split.fingerprint for name, split in self._together(self.wholes).splits.items()}

    def for_model(self, model_config: Mapping[str, Any]) -> "TaskData":
        parts = [kind_of(part).for_model(part, model_config) for part in self.config.parts]
        return replace(self, config=self.config.with_parts(parts))

    def without_seen(self, seen: Keys, data: DataConfig) -> "TaskData":
        """Drop seen rows from the user's own data. A benchmark's test set stays whole, to be comparable."""
        wholes = [
            without_seen(whole, seen, bool(data.folds)) if task.splits_by_content else whole
            for task, whole in zip(self.config.parts, self.wholes, strict=True)
        ]
        return replace(self, wholes=wholes)

    def of_run(self, data: DataConfig, seed: int) -> tuple[Tasks, Dataset]:
        tasks, parts = Tasks(self.config), []
        for task, whole in zip(tasks, self.wholes, strict=True):
            parts.append(thinned(in_fold(whole, task, data), data.drop, seed))
            splits = parts[-1].splits
            task.fit(splits["train"].rows.labels)
            controls = {
                name: Split(Rows.of(rows), origin, splits["test"].uncapped)
                for name, (rows, origin) in task.controls(splits["test"].rows).items()
            }
            parts[-1] = replace(parts[-1], splits=splits | controls)
        return tasks, self._together(parts)

    def _together(self, parts: list[Dataset]) -> Dataset:
        names = [task.name for task in self.config.tasks]
        return joined(dict(zip(names, parts, strict=True))) if names else parts[0]


def read_task_data(
    config: TaskConfig,
    data: DataConfig,
    submission: bool = False,
    has_template: Callable[[], bool] | None = None,
) -> TaskData:
    """Read the rows. `has_template` may download, and so is asked last about the model's chat template."""
    check_task_keys(config)
    parts, wholes, columns = [], [], []
    for part in config.parts:
        if part.kind == "auto" and part.source.hub and not part.train:
            part = replace(part, train=part.source.hub, source=replace(part.source, hub=None))
        # This comes first, so that a mistake in the config waits for no download.
        plain = kind_of(part).plain_columns if part.kind != "auto" else []
        is_open = part.kind == "classification" and not part.labels and part.source.is_published
        if part.text and part.label and not (part.train or is_open):
            load_task(_with_metrics(_settled(part)))
        source = find_source(part, data, submission, plain)
        if part.train:
            part = part.with_places(_full_path)
            part, sentence = inferred(part, source.tables["train"], has_template or bool)
            columns.append(f"{part.name}: {sentence}" if config.tasks else sentence)
        elif is_open:  # A benchmark with many classes leaves them to its rows.
            part, _ = inferred(part, source.tables["train"], bool)
        elif part.settings.get("answer"):
            part = with_framing(part, source.tables["train"], has_template or bool)
        if isinstance(retain := part.settings.get("retain"), str):
            part = part.with_settings(retain=_full_path(retain))
        parts.append(_with_metrics(_settled(part)))
        wholes.append(load_dataset(source, load_task(parts[-1]), data, submission))
    return TaskData(_settled(config).with_parts(parts), wholes, columns)


def _settled(task: TaskConfig) -> TaskConfig:
    return task.with_settings(chat=None) if task.settings.get("chat") == "auto" else task


def _full_path(place: str) -> str:
    """Make the path absolute, so that the run's config finds the files from any folder."""
    path = Path(place).expanduser()
    return str(path.absolute()) if path.exists() else place


def _with_metrics(task: TaskConfig) -> TaskConfig:
    """Fill in the kind's usual metrics, where the task leaves them open."""
    main, *further = kind_of(task).metrics_for(task)
    if task.metric == "auto":
        return replace(task, metric=main, metrics=task.metrics or further)
    return replace(task, metrics=[main, *further]) if task.train and not task.metrics else task
