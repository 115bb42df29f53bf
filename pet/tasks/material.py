"""A run's tasks together with their rows: what is inferred from them, and which of them the run gets."""

from dataclasses import dataclass, replace
from pathlib import Path

from pet.config.schema import DataConfig, TaskConfig
from pet.data.dataset import Dataset, in_fold, joined, load_dataset, thinned
from pet.data.finding import find_source
from pet.tasks.inference import inferred
from pet.tasks.kinds import kind_of, load_task
from pet.tasks.mixture import Tasks, check_mixture


@dataclass(frozen=True)
class Material:
    """The same for all seeds and folds."""

    config: TaskConfig  # With all that was inferred.
    wholes: list[Dataset]  # Of each task.
    columns: list[str]  # For each of the user's own tasks, a sentence on how its table is read.

    @property
    def fingerprints(self) -> dict[str, str]:
        return {name: split.fingerprint for name, split in self._together(self.wholes).splits.items()}

    def of_run(self, data: DataConfig, seed: int) -> tuple[Tasks, Dataset]:
        tasks, parts = Tasks(self.config), []
        for task, whole in zip(tasks, self.wholes, strict=True):
            parts.append(thinned(in_fold(whole, task, data), data.drop, seed))
            task.fit(parts[-1].splits["train"].rows.labels)
        return tasks, self._together(parts)

    def _together(self, parts: list[Dataset]) -> Dataset:
        names = [task.name for task in self.config.tasks]
        return joined(dict(zip(names, parts, strict=True))) if names else parts[0]


def read_material(config: TaskConfig, data: DataConfig, submission: bool = False) -> Material:
    check_mixture(config)
    parts, wholes, columns = [], [], []
    for part in config.parts:
        if part.kind == "auto" and part.source.hub and not part.train:
            part = replace(part, train=part.source.hub, source=replace(part.source, hub=None))
        # First, so that a mistake in the config waits for no download.
        if part.kind != "auto":
            kind_of(part)
        if part.text and part.label and not part.train:
            load_task(_with_metrics(part))
        source = find_source(part, data, submission)
        if part.train:
            part, sentence = inferred(_with_full_paths(part), source.tables["train"])
            columns.append(f"{part.name}: {sentence}" if config.tasks else sentence)
        parts.append(_with_metrics(part))
        wholes.append(load_dataset(source, load_task(parts[-1]), data, submission))
    return Material(config.with_parts(parts), wholes, columns)


def _with_full_paths(task: TaskConfig) -> TaskConfig:
    """So that the run's config finds the files from any folder."""
    paths = {key: Path(place).expanduser() for key, place in task.places.items()}
    places = {key: str(path.absolute()) for key, path in paths.items() if path.exists()}
    return replace(task, **places)  # type: ignore[arg-type]


def _with_metrics(task: TaskConfig) -> TaskConfig:
    """The kind's usual ones, where the task leaves that open."""
    main, *further = kind_of(task).usual_metrics
    if task.metric == "auto":
        return replace(task, metric=main, metrics=task.metrics or further)
    return replace(task, metrics=[main, *further]) if task.train and not task.metrics else task
