"""Finding the source of a task's rows: the user's own files, `data.dir`, or the hub."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pet.config.schema import DataConfig
from pet.config.task import TaskConfig, column_names
from pet.data.sources.demo import demo_source
from pet.data.sources.folder import expected_files, folder_source, parallel_tables, tables_in
from pet.data.sources.formats import FORMATS, SUFFIXES, Dialect, open_table, parallel, suffix_of
from pet.data.sources.formats.workbook import sheet_titles
from pet.data.sources.hub import hub_source, hub_tables, saved_tables
from pet.data.sources.tables import Source, Table, split_name
from pet.data.spelling import column_key, quoted
from pet.errors import UserError, did_you_mean
from pet.system.hub import HubUnavailable


def find_source(task: TaskConfig, data: DataConfig, submission: bool, plain: Sequence[str] = ()) -> Source:
    """Find the task's tables. `plain` names the parts of a line, if the task reads text without a header."""
    if task.source.generated and task.places:
        raise UserError(f"task={task.name} has synthetic rows. To train on your own, add task=custom.")
    if task.train:
        return _own_source(task, Dialect.of(task, plain))
    if task.places or not (task.text and (task.label or task.source.is_published)):
        raise UserError(
            f"task={task.name} needs rows to train on. Set task.train to a file ({FORMATS}), a folder, "
            "or the name of a data set on the hub."
        )
    if task.source.generated:
        return demo_source()
    if data.dir:
        if not (root := Path(data.dir).expanduser()).is_dir():
            raise UserError(
                f"There is no data folder {root}. Point data.dir or PET_DATA_DIR at a folder "
                "with one subfolder per task, or set data.dir=null."
            )
        return folder_source(root, task)
    if task.source.hub is None:
        origin = f"Download it from {task.source.homepage} and set" if task.source.homepage else "Set"
        raise UserError(
            f"task={task.name} is not on the hub. {origin} data.dir to a folder with {expected_files(task)}."
        )
    try:
        return hub_source(task.source.hub, task, with_diagnostic=submission)
    except HubUnavailable as reason:
        public = task.source.homepage or f"https://huggingface.co/datasets/{task.source.hub}"
        raise UserError(
            f"task={task.name} needs the data set {task.source.hub}, and the Hugging Face hub {reason}.\n"
            f"Download it from {public} and set data.dir to a folder with {expected_files(task)}.\n"
            "Or try task=demo, which needs no download."
        ) from reason


def folder_tables(folder: Path, dialect: Dialect, subset: str | None = None) -> dict[str, Table]:
    """Return each split's table from a saved `datasets` folder, a folder of split files, or a hub clone."""
    if (folder / "dataset_dict.json").is_file() or (folder / "state.json").is_file():
        return saved_tables(folder)
    if not subset and (tables := tables_in(folder, SUFFIXES, lambda path: _in_folder(path, dialect))):
        return tables
    try:
        return hub_tables(str(folder), subset)
    except HubUnavailable as reason:
        raise UserError(
            f"{folder} is not a data set: `datasets` {reason}. Name a file in it, call one train, "
            "or set task.source.subset. For train.en and train.de, add task.text=en task.label=de."
        ) from reason


def _in_folder(path: Path, dialect: Dialect) -> Table:
    is_second = dialect.is_second or not path.name.lower().startswith("train")
    return open_table(path, replace(dialect, is_second=is_second))


def _own_source(task: TaskConfig, dialect: Dialect) -> Source:
    assert task.train
    found = _tables("train", task.train, task, dialect)
    tables = {"train": _one(found, "train", task.train)}
    tables |= {name: table for name, table in found.items() if table is not tables["train"]}
    for split, place in (("validation", task.validation), ("test", task.test)):
        if place:
            tables[split] = _one(_tables(split, place, task, replace(dialect, is_second=True)), split, place)
    places = dict.fromkeys(name for place in task.places.values() for name in column_names(place))
    folder, names = Path(next(iter(places))).expanduser(), {table.name for table in tables.values()}
    files = [str(path) for path in sorted(folder.glob("*")) if suffix_of(path) in SUFFIXES]
    # Where `datasets` has read the folder, it has chosen the files itself.
    others = [file for file in files if file not in names] if names & {*files} else []
    return Source(", ".join(places), tables, official=False, others=others)


def _file_tables(split: str, path: Path, dialect: Dialect) -> dict[str, Table]:
    """Open a file, or a workbook's sheet for each split. Only train must have the sheet of task.sheet."""
    titles = sheet_titles(path)
    sheets = {
        name: title for title in titles if (name := split_name(title)) in ("train", "validation", "test")
    }
    if split in sheets and not (split == "train" and dialect.sheet):
        return {name: open_table(path, replace(dialect, sheet=title)) for name, title in sheets.items()}
    if split != "train" and column_key(dialect.sheet or "") not in map(column_key, titles):
        dialect = replace(dialect, sheet=None)
    return {split: open_table(path, dialect)}


def _tables(split: str, place: str | list[str], task: TaskConfig, dialect: Dialect) -> dict[str, Table]:
    if isinstance(place, list):
        first, second = parallel.languages(column_names(task.train)) or ("source", "target")
        columns = [*column_names(task.text or first)[:1], *column_names(task.label or second)[:1]]
        if parallel.languages(place) == columns[::-1]:
            raise UserError(
                f"task.{split} has {columns[1]} first, and the source is {columns[0]}. Swap its files."
            )
        return {split: parallel.table([Path(name).expanduser() for name in place], columns, task.encoding)}
    path = Path(place).expanduser()
    if path.is_dir():
        return parallel_tables(path, task) or folder_tables(path, dialect, task.source.subset)
    if path.is_file():
        return _file_tables(split, path, dialect)
    if path.exists():
        raise UserError(
            f"task.{split}={place} is a pipe or a device, and pet reads it several times. Name a file."
        )
    is_path = suffix_of(path) in (*SUFFIXES, ".xls") or ("/" in place and path.parent.is_dir())
    if is_path or not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", place, re.ASCII):
        # Only the names are compared, since any two paths in one folder are much alike.
        near = [other.name for other in path.parent.glob("*") if _may_stand_for(path, other)]
        hint = f"{did_you_mean(path.name, near)} Check the path."
        if place.count(",") == 1:
            hint += f" For two parallel files, write task.{split}=[{place}]."
        raise UserError(f"task.{split}={place}: there is no such file.{hint}")
    try:
        return hub_tables(place, task.source.subset)
    except HubUnavailable as reason:
        raise UserError(
            f"task.{split}={place} is no file or folder, and the Hugging Face hub {reason}. "
            "Check the name. If the data set has subsets, choose one with task.source.subset."
        ) from reason


def _may_stand_for(missing: Path, other: Path) -> bool:
    return suffix_of(other) in SUFFIXES if other.is_file() else not suffix_of(missing)


def _one(tables: dict[str, Table], split: str, place: object) -> Table:
    if split not in tables and len(tables) != 1:
        raise UserError(f"{place} has no {split} split, only {quoted(tables)}. Set task.{split} to a file.")
    return tables.get(split) or next(iter(tables.values()))
