"""Data sets on the Hugging Face hub, and copies of them, read through `datasets`."""

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from pet.config.task import TaskConfig
from pet.data.sources.tables import Record, Source, Table, split_name
from pet.errors import UserError, first_line
from pet.system.hub import HubUnavailable, refuse_if_busy, repository_files
from pet.system.logs import quiet


def hub_source(name: str, task: TaskConfig, with_diagnostic: bool) -> Source:
    """Load a data set, or raise HubUnavailable if it is neither cached nor within reach."""
    description, tables = f"{name} {task.source.subset or ''}".strip(), hub_tables(name, task.source.subset)
    if with_diagnostic and (subset := task.source.diagnostic):
        tables["diagnostic"] = hub_tables(name, subset)["test"]
    return Source(f"{description} (Hugging Face hub)", tables, official=bool(task.submission.files))


def hub_tables(name: str, subset: str | None) -> dict[str, Table]:
    return _tables(f"{name} {subset or ''}".strip(), _load(name, subset))


def saved_tables(folder: Path) -> dict[str, Table]:
    """Read a folder that `save_to_disk` wrote, which holds Arrow files and JSON."""
    try:
        with _datasets(offline=True) as datasets:
            saved = datasets.load_from_disk(str(folder))
    except (ValueError, OSError, KeyError, TypeError, IndexError) as error:
        raise UserError(f"Can't read {folder} ({first_line(error)}). Save the data set again.") from error
    return _tables(str(folder), saved if isinstance(saved, Mapping) else {"train": saved})


def parquet_source(folder: Path, task: TaskConfig) -> Source:
    """Read a subset's `<split>-<shard>.parquet` files from a clone of the hub's repository."""
    tables = _tables(str(folder), _read_parquet(folder))
    if task.source.diagnostic:
        diagnostic = folder.parent / task.source.diagnostic
        if table := _tables(str(diagnostic), _read_parquet(diagnostic)).get("test"):
            tables["diagnostic"] = table
    return Source(f"{folder} (Parquet)", tables, official=bool(task.submission.files))


def _load(name: str, subset: str | None) -> Mapping[str, Any]:
    if not Path(name).is_dir():
        # The cache is asked first, so that a warm start never waits for the network.
        # Without a subset's name, it would answer with whichever one it has.
        with _datasets(offline=True) as datasets, suppress(OSError, ValueError):
            return datasets.load_dataset(name, subset or "default")
        repository_files(name, "dataset")
    try:
        with _datasets(offline=False) as datasets:
            return datasets.load_dataset(name, subset)
    except Exception as error:  # A download fails with any of three libraries' errors.
        refuse_if_busy(error)
        raise HubUnavailable(f"did not deliver it ({first_line(error)})") from error


def _read_parquet(folder: Path) -> dict[str, Any]:
    shards: dict[str, list[str]] = {}
    for path in sorted(folder.glob("*-*.parquet")):
        shards.setdefault(path.name.partition("-")[0], []).append(str(path))
    try:
        with _datasets(offline=True) as datasets:
            return {split: datasets.Dataset.from_parquet(paths) for split, paths in shards.items()}
    except (ValueError, OSError, datasets.exceptions.DatasetsError) as error:
        raise UserError(f"Can't read {folder} ({first_line(error)}). Download its files again.") from error


@contextmanager
def _datasets(offline: bool) -> Iterator[Any]:
    """Import `datasets` and silence it, except for a download's progress on a terminal."""
    import datasets

    was_offline, had_bars = datasets.config.HF_HUB_OFFLINE, not datasets.are_progress_bars_disabled()
    datasets.config.HF_HUB_OFFLINE = offline or was_offline
    if offline or not sys.stderr.isatty():
        datasets.disable_progress_bars()
    try:
        with quiet("datasets", "huggingface_hub"):
            yield datasets
    finally:
        datasets.config.HF_HUB_OFFLINE = was_offline
        if had_bars:
            datasets.enable_progress_bars()


def _tables(description: str, splits: Mapping[str, Any]) -> dict[str, Table]:
    tables = {}
    for split, dataset in splits.items():
        name, classes = f"{description} {split}", class_names(dataset.features)
        records = partial(named_records, name, dataset.with_format(None), classes)
        tables[split_name(split)] = Table(name, records, classes)
    return tables


def class_names(features: Mapping[str, Any]) -> dict[str, Sequence[str]]:
    """Return the class names of each column that holds a class or a list of classes."""
    kinds = {column: getattr(kind, "feature", kind) for column, kind in features.items()}
    return {column: kind.names for column, kind in kinds.items() if hasattr(kind, "names")}


def named_records(
    name: str, rows: Iterable[dict[str, Any]], classes: Mapping[str, Sequence[str]]
) -> Iterator[Record]:
    """Yield records with classes by name, since copies may number them differently. -1 becomes None."""

    def named(value: Any, names: Sequence[str]) -> Any:
        if isinstance(value, list):
            return [named(item, names) for item in value]
        return names[value] if value is not None and 0 <= value < len(names) else None

    for number, values in enumerate(rows, start=1):
        labels = {column: named(values[column], names) for column, names in classes.items()}
        yield Record(f"{name}, row {number}", values | labels)
