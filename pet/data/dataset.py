"""A task's rows, and which split each belongs to."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain

import numpy as np

from pet.config.schema import DataConfig
from pet.data.folder import expected_files
from pet.data.rows import Reading, Row, Tally, hides_labels, read_rows, unlabelled_rows
from pet.data.shelf import Rows
from pet.data.source import Source
from pet.data.spelling import quoted
from pet.data.splits import FEWEST_GROUPS, FEWEST_ROWS, SHARE, cap, folds_of, groups_of, hold_out, text_key
from pet.errors import UserError
from pet.files import fingerprint
from pet.randomness import permutation

AS_GIVEN = "as given"


@dataclass(frozen=True)
class Split:
    rows: Rows
    origin: str  # Such as "official dev set".
    uncapped: int
    part: int = 0  # Its task's place among those of the run.

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint(map(Row.content, self.rows))


@dataclass(frozen=True)
class Dataset:
    source: str
    # train, validation, test and its variants. Under data.folds, the first three wait for `in_fold`.
    splits: dict[str, Split]
    unlabelled: dict[str, Split]  # By the name of the submission file.
    warnings: list[str] = field(default_factory=list)
    skipped: int = 0


def load_dataset(source: Source, task: Reading, data: DataConfig, submission: bool) -> Dataset:
    tables, config, tallies = source.tables, task.config, []
    own = config.train is not None

    def labelled(name: str) -> Iterator[Row]:
        if name not in tables:
            cure = f"data.dir should hold {expected_files(config)}" if not own else "Set task.variants=[]"
            raise UserError(f"{source.description} has no {name} set. {cure}.")
        tallies.append(tally := Tally())
        return read_rows(tables[name], task, tally, data.skip_invalid)

    has_test = not source.official and "test" in tables and not hides_labels(tables["test"], task)
    if config.test and not has_test:
        raise UserError(
            f"{tables['test'].name} has no labels in {config.label!r}, so it can't be task.test. "
            "Drop that key, and give the file to `pet predict`."
        )
    # Where a benchmark keeps its test labels secret, its dev set is the test set.
    dev_is_test = not has_test and (not own or ("test" in tables and "validation" in tables))
    dev_is_test &= not config.validation
    has_validation = "validation" in tables and not dev_is_test
    pooled = ["train", "validation"] if has_validation and data.folds else ["train"]
    train = Rows.of(chain.from_iterable(map(labelled, pooled))).renumbered()

    given = (
        {"validation": (Rows.of(labelled("validation")), AS_GIVEN)}
        if has_validation and not data.folds
        else {}
    )
    is_official = source.official or source.is_download
    origin = AS_GIVEN if has_test else "official dev set" if is_official else "the source's dev set"
    for variant in ["", *(f"_{name}" for name in config.variants)] if has_test or dev_is_test else []:
        rows = Rows.of(labelled(("test" if has_test else "validation") + variant))
        given["test" + (variant or "_given" * bool(data.folds))] = (rows, origin)

    warnings = [note for name in tables for note in tables[name].notes]
    warnings += [warning for tally in tallies for warning in tally.warnings()]
    if "test" in tables and not (has_test or dev_is_test):
        warnings.append(f"{tables['test'].name} has no labels, and is not used.")
    unlabelled = _unlabelled(source, task, has_test, warnings) if submission else {}
    whole = Dataset(source.description, {}, unlabelled, warnings, sum(tally.skipped for tally in tallies))
    if data.folds:
        splits = {"train": Split(train, "all folds", len(train))} | _capped(given, data)
        return replace(whole, splits=splits, warnings=[*warnings, *_overlaps(train, given)])
    parts = _cut(train, task, [name for name in ("validation", "test") if name not in given], "train")
    warnings += [*_overlaps(train, given), *_unsplit(parts, task)]
    order = dict.fromkeys(["train", "validation", "test"])
    return replace(whole, splits=_capped(order | parts | given, data))  # type: ignore[arg-type]


def in_fold(dataset: Dataset, task: Reading, data: DataConfig) -> Dataset:
    """The held-out fold is the test set, and validation is cut from the other folds."""
    if data.folds is None or data.fold is None:
        return dataset
    pool = dataset.splits["train"].rows
    folds = folds_of(task.strata(pool.labels), groups_of(pool), data.folds)
    if (filled := len(np.unique(folds))) < data.folds:
        raise UserError(
            f"{dataset.source} has only {filled} different texts or groups for data.folds={data.folds}. "
            "Use fewer folds."
        )
    parts = _cut(pool.where(folds != data.fold), task, ["validation"], "the other folds")
    warnings = [*dataset.warnings, *_unsplit(parts, task)]
    parts["test"] = (pool.where(folds == data.fold), f"the held-out fold, of {data.folds}")
    others = {name: split for name, split in dataset.splits.items() if name != "train"}
    return replace(dataset, splits=_capped(parts, data) | others, warnings=warnings)


def thinned(dataset: Dataset, share: float, seed: int) -> Dataset:
    """Without a share of the training rows. Each seed drops others, and the same for every method."""
    if not share:
        return dataset
    train = dataset.splits["train"]
    dropped = min(round(share * len(train.rows)), len(train.rows) - 1)
    kept = sorted(permutation(len(train.rows), seed, "drop")[dropped:])
    rest = Split(train.rows.take(kept), f"{train.origin}, less {dropped:,} by data.drop", train.uncapped)
    return replace(dataset, splits=dataset.splits | {"train": rest})


def joined(datasets: Mapping[str, Dataset]) -> Dataset:
    """Those of a multi-task run as one, with splits such as `test.rte`."""
    splits: dict[str, Split] = {}
    unlabelled: dict[str, Split] = {}
    warnings = []
    for part, (task, dataset) in enumerate(datasets.items()):
        splits |= {f"{name}.{task}": replace(split, part=part) for name, split in dataset.splits.items()}
        unlabelled |= {file: replace(split, part=part) for file, split in dataset.unlabelled.items()}
        warnings += [f"{task}: {warning}" for warning in dataset.warnings]
    source = "; ".join(dataset.source for dataset in datasets.values())
    return Dataset(source, splits, unlabelled, warnings, sum(each.skipped for each in datasets.values()))


def role_of(split: str) -> str:
    """`test` for `test.rte`."""
    return split.partition(".")[0]


def class_counts(rows: Rows, task: Reading) -> Counter[str]:
    counts: Counter[str] = Counter()
    for label, count in Counter(rows.labels).items():
        counts.update(dict.fromkeys(task.classes_of(label), count))
    return counts


_Parts = dict[str, tuple[Rows, str]]


def _cut(rows: Rows, task: Reading, names: Sequence[str], whole: str) -> _Parts:
    """Train, and the splits with these names."""
    if not names:
        return {"train": (rows, AS_GIVEN)}
    groups = groups_of(rows)
    places = hold_out(task.strata(rows.labels), groups, len(names))
    if len(np.unique(places)) <= len(names):
        raise UserError(
            f"task={task.config.name} has too few rows to spare some for {' and '.join(names)}: "
            f"{len(rows):,}, with {len({*groups}):,} different texts or groups. A class needs {FEWEST_ROWS} "
            f"rows in {FEWEST_GROUPS} of those. Add more, or give task.{' and task.'.join(names)}."
        )
    shares = {"train": 1 - SHARE * len(names)} | dict.fromkeys(names, SHARE)
    return {
        name: (rows.where(places == number), f"{share:.0%} of {whole}")
        for number, (name, share) in enumerate(shares.items())
    }


def _capped(parts: _Parts, data: DataConfig) -> dict[str, Split]:
    return {
        name: Split(
            cap(rows, data.max_train_rows if name == "train" else data.max_eval_rows), origin, len(rows)
        )
        for name, (rows, origin) in parts.items()
    }


def _unsplit(parts: _Parts, task: Reading) -> Iterator[str]:
    train, *held = (class_counts(rows, task) for rows, _ in parts.values())
    if held and (rare := [name for name in train if not any(name in counts for counts in held)]):
        yield f"These classes are too rare to split, and stay in train: {quoted(sorted(rare))}."


def _overlaps(train: Rows, given: _Parts) -> Iterator[str]:
    keys = {name: [(text_key(row), row.group) for row in rows] for name, (rows, _) in given.items()}
    wanted = {key for pairs in keys.values() for pair in pairs for key in pair if key}
    seen = {key for row in train if wanted for key in (text_key(row), row.group) if key in wanted}
    for name, pairs in keys.items():
        texts = sum(text in seen for text, _ in pairs)
        groups = sum(group in seen and text not in seen for text, group in pairs)
        for count, what in (
            (texts, "also occur in train by their text"),
            (groups, "share a group with train"),
        ):
            if count:
                yield f"{count:,} of {len(pairs):,} {name} rows {what}, which flatters the score there."


def _unlabelled(source: Source, task: Reading, has_test: bool, warnings: list[str]) -> dict[str, Split]:
    if has_test or not task.config.submission.files:
        warnings.append(
            f"No submission will be written: {source.description} has no unlabelled official test set."
        )
        return {}
    unlabelled = {}
    for name, file in task.config.submission.files.items():
        if name in source.tables:
            rows = Rows.of(unlabelled_rows(source.tables[name], task))
            unlabelled[file] = Split(rows, "official test set", len(rows))
        else:
            warnings.append(f"{file} will not be written: {source.description} has no {name} set.")
    return unlabelled
