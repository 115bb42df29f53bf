"""A task's rows: which source they come from, and which split each belongs to."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

from pet.config.schema import DataConfig, TaskConfig
from pet.data.demo import demo_source
from pet.data.folder import expected_files, folder_source
from pet.data.hub import hub_source
from pet.data.rows import hides_labels, read_rows
from pet.data.shelf import Rows
from pet.data.source import Source
from pet.data.splits import cap, split
from pet.errors import UserError
from pet.files import fingerprint
from pet.hub import HubUnavailable
from pet.logs import log
from pet.randomness import permutation

VALIDATION_SHARE = 0.1


class Labelling(Protocol):
    """What reading and splitting need to know about a kind of task."""

    def read_label(self, value: Any) -> Any: ...

    def strata(self, labels: Sequence[Any]) -> Sequence[Hashable]: ...


@dataclass(frozen=True)
class Split:
    rows: Rows
    origin: str  # Such as "official dev set".
    uncapped: int

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint(self.rows)


@dataclass(frozen=True)
class Dataset:
    source: str
    splits: dict[str, Split]  # train, validation, test and its variants
    unlabelled: dict[str, Split]  # By the name of the submission file.


def load_dataset(task: TaskConfig, labelling: Labelling, data: DataConfig, submission: bool) -> Dataset:
    source = _open_source(task, data, submission)
    tables = source.tables

    def labelled(name: str) -> Rows:
        if name not in tables:
            raise UserError(
                f"{source.description} has no {name} set. data.dir should hold {expected_files(task)}."
            )
        return Rows.of(read_rows(tables[name], task, labelling.read_label))

    has_test = not source.official and "test" in tables and not hides_labels(tables["test"], task)
    train = labelled("train")
    if has_test and "validation" in tables:
        parts = {"train": (train, "as given"), "validation": (labelled("validation"), "as given")}
    else:
        kept, held = split(train, labelling.strata([row.label for row in train]), VALIDATION_SHARE)
        if not held:
            raise UserError(
                f"{tables['train'].name} has too few rows to spare some for validation. Add more."
            )
        parts = {
            "train": (kept, f"{1 - VALIDATION_SHARE:.0%} of train"),
            "validation": (held, f"{VALIDATION_SHARE:.0%} of train"),
        }
    dev_set = "official dev set" if source.official else "the source's dev set"
    for variant in ["", *(f"_{name}" for name in task.variants)]:
        given, origin = ("test", "as given") if has_test else ("validation", dev_set)
        parts[f"test{variant}"] = (labelled(given + variant), origin)

    splits = {
        name: Split(
            cap(rows, data.max_train_rows if name == "train" else data.max_eval_rows), origin, len(rows)
        )
        for name, (rows, origin) in parts.items()
    }
    return Dataset(source.description, splits, _unlabelled(source, task, has_test) if submission else {})


def thinned(dataset: Dataset, share: float, seed: int) -> Dataset:
    """Without a share of the training rows. Each seed drops others, and the same for every method."""
    if not share:
        return dataset
    train = dataset.splits["train"]
    dropped = min(round(share * len(train.rows)), len(train.rows) - 1)
    kept = sorted(permutation(len(train.rows), seed, "drop")[dropped:])
    rest = Split(train.rows.take(kept), f"{train.origin}, less {dropped:,} by data.drop", train.uncapped)
    return replace(dataset, splits=dataset.splits | {"train": rest})


def _open_source(task: TaskConfig, data: DataConfig, submission: bool) -> Source:
    if task.source.generated:
        return demo_source()
    root = Path(data.dir).expanduser() if data.dir else None
    if root and not root.is_dir():
        raise UserError(
            f"There is no data folder {root}. "
            "Point data.dir or PET_DATA_DIR at a folder with one subfolder per task, or set data.dir=null."
        )
    if root:
        return folder_source(root, task)
    if task.source.hub is None:
        raise UserError(
            f"task={task.name} is not on the hub. Set data.dir to a folder with {expected_files(task)}."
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


def _unlabelled(source: Source, task: TaskConfig, has_test: bool) -> dict[str, Split]:
    if has_test or not task.submission.files:
        log.warning(
            f"No submission will be written: {source.description} has no unlabelled official test set."
        )
        return {}
    unlabelled = {}
    for name, file in task.submission.files.items():
        if name in source.tables:
            rows = Rows.of(read_rows(source.tables[name], task, read_label=None))
            unlabelled[file] = Split(rows, "official test set", len(rows))
        else:
            log.warning(f"{file} will not be written: {source.description} has no {name} set.")
    return unlabelled
