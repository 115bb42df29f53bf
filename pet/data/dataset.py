"""A task's rows, and which split each belongs to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from pet.config.schema import DataConfig
from pet.data.copies import Keys, keys_of
from pet.data.row_store import Rows
from pet.data.rows import Reading, Tally, hides_labels, read_rows, unlabelled_rows
from pet.data.sources.folder import expected_files
from pet.data.sources.tables import Source
from pet.data.splits import FEWEST_GROUPS, FEWEST_ROWS, SHARE, cap, folds_of, groups_of, hold_out
from pet.data.steady_splits import by_content, by_time, numbered, units_of
from pet.data.times import in_one_reading
from pet.data.warnings import overlaps, unsplit_classes
from pet.errors import UserError
from pet.formatting.wording import counted, listed
from pet.system.randomness import permutation

AS_GIVEN = "as given"
_LEAST_SHARE = SHARE / 4  # A split with less is mostly of a few classes or groups, and its score misleads.

_Parts = dict[str, tuple[Rows, str]]  # This holds the rows and the origin of each split.


@dataclass(frozen=True)
class Split:
    rows: Rows
    origin: str  # An example is "official dev set".
    uncapped: int
    task_index: int = 0  # This is the position of its task in a multi-task run.

    @property
    def fingerprint(self) -> str:
        return self.rows.fingerprint


@dataclass(frozen=True)
class Dataset:
    source: str
    # These are train, validation, test and its variants. Under data.folds, `in_fold` cuts the first three.
    splits: dict[str, Split]
    unlabelled: dict[str, Split]  # The keys are the names of the submission files.
    warnings: list[str] = field(default_factory=list)
    skipped: int = 0


def load_dataset(source: Source, task: Reading, data: DataConfig, submission: bool) -> Dataset:
    tables, warnings = source.tables, [note for table in source.tables.values() for note in table.notes]
    uses, tallies, given = _uses(source, task, bool(data.folds)), [], {}
    if task.config.time and (data.folds or {"validation", "test"} <= uses.keys()):
        raise UserError("task.time has nothing to split under data.folds, or with all splits given. Drop it.")
    for name, (its_tables, origin) in uses.items():
        if missing := [table for table in its_tables if table not in tables]:
            hint = f"data.dir should hold {expected_files(task.config)}"
            raise UserError(f"{source.description} has no {missing[0]} set. {hint}.")
        tallies += (own := [Tally() for _ in its_tables])
        pairs = zip(its_tables, own, strict=True)
        read = (read_rows(tables[t], task, tally, data.skip_invalid, t == "train") for t, tally in pairs)
        given[name] = (Rows.of(chain.from_iterable(read)).renumbered(), origin)
    train, _ = given.pop("train")
    warnings += [warning for tally in tallies for warning in tally.warnings()]
    column = task.config.time
    times = np.array(in_one_reading(tallies[0].times, column)) if column else None
    if task.config.splits_by_content and given:
        _refuse_one_set_for_both(given)
        is_new = ~np.isin(keys_of(train), np.concatenate([keys_of(rows) for rows, _ in given.values()]))
        warnings += _copies_left_out(len(train), int(is_new.sum()), [*given])
        train, times = train.where(is_new), None if times is None else times[is_new]
    warnings += overlaps(train, {name: rows for name, (rows, _) in given.items()})

    if data.folds:
        splits = {"train": Split(train, "all folds", len(train))} | _capped(given, data)
    else:
        missing = [name for name in ("validation", "test") if name not in given]
        parts = _cut(train, task, missing, "train", times)
        warnings += [] if column else unsplit_classes(task, *(rows for rows, _ in parts.values()))
        parts |= given
        splits = _capped({name: parts[name] for name in ["train", "validation", "test", *given]}, data)
    used = {table for its_tables, _ in uses.values() for table in its_tables}
    unused = [*(table.name for name, table in tables.items() if name not in used), *source.others]
    if task.config.train and unused:
        reason = "a file needs labels, and a name such as train, validation or test"
        warnings.append(f"Skipped {', '.join(unused[:10])}: {reason}.")
    unlabelled = _unlabelled(source, task, "test" in used, warnings) if submission else {}
    return Dataset(source.description, splits, unlabelled, warnings, sum(tally.skipped for tally in tallies))


def _refuse_one_set_for_both(given: _Parts) -> None:
    keys = [np.unique(keys_of(given[name][0])) for name in ("validation", "test") if name in given]
    if len(keys) == 2 and np.isin(keys[1], keys[0]).mean() > 0.5:
        raise UserError(
            "The test rows are also the validation rows, which choose the checkpoint, so their score would "
            "be too high. Drop task.validation to have it cut from train, or give other rows in task.test."
        )


def _copies_left_out(before: int, left: int, names: Sequence[str]) -> list[str]:
    found = f"{before - left:,} of {before:,} training rows are also in {listed(names, last='or')}"
    if 2 * left < before:
        raise UserError(f"{found}. Give other rows there, or set task.split_by=position to train on them.")
    return [f"{found}, and are left out of training."] if left < before else []


def without_seen(dataset: Dataset, seen: Keys, folds: bool) -> Dataset:
    """Keep the rows that the initial weights were trained on out of every score."""
    splits, warnings = dict(dataset.splits), [*dataset.warnings]
    for name, split in dataset.splits.items():
        if (name != "train" or folds) and (is_seen := np.isin(keys_of(split.rows), seen)).any():
            found = f"init_from was trained on {is_seen.sum():,} of the {len(is_seen):,} {name} rows"
            if is_seen.all():
                raise UserError(f"{found}, so none is left to score. Give new rows, or drop init_from.")
            splits[name] = replace(split, rows=split.rows.take(np.flatnonzero(~is_seen)))
            warnings.append(f"{found}. Those are left out.")
    return replace(dataset, splits=splits, warnings=warnings)


def _uses(source: Source, task: Reading, folds: bool) -> dict[str, tuple[list[str], str]]:
    """Return the names of the tables and the origin of each split that the source provides."""
    tables, config = source.tables, task.config
    tested, origin = "test", AS_GIVEN
    if source.official or "test" not in tables or hides_labels(tables["test"], task):
        if config.test:
            raise UserError(
                f"{tables['test'].name} has no column {config.label!r} with labels, as task.test needs. "
                "Add one, or drop that key and give the file to `pet predict`."
            )
        # Where a benchmark keeps its test labels secret, its dev set is the test set.
        is_benchmark = not config.train or ({"test", "validation"} <= {*tables} and not config.validation)
        tested = "validation" if is_benchmark and not source.is_one_file else ""
        origin = "official dev set" if source.official or source.is_download else "the source's dev set"

    uses = {"train": (["train"], AS_GIVEN)}
    if "validation" in tables and tested != "validation":
        if folds:
            uses["train"] = (["train", "validation"], AS_GIVEN)
        else:
            uses["validation"] = (["validation"], AS_GIVEN)
    if tested:
        uses["test_given" if folds else "test"] = ([tested], origin)
        uses |= {f"test_{variant}": ([f"{tested}_{variant}"], origin) for variant in config.variants}
    return uses


def in_fold(dataset: Dataset, task: Reading, data: DataConfig) -> Dataset:
    """Make the held-out fold the test set, and cut validation from the other folds."""
    if data.folds is None or data.fold is None:
        return dataset
    pool = dataset.splits["train"].rows
    strata = task.strata(pool.labels)
    if task.config.splits_by_content:  # Rows are assigned in hash order, which sorting the file can't change.
        groups = numbered(units_of(pool))
        order, folds = np.argsort(groups), np.zeros(len(pool), np.int8)
        folds[order] = folds_of([strata[n] for n in order], sorted(groups), data.folds)
    else:
        folds = folds_of(strata, groups_of(pool), data.folds)
    if (filled := len(np.unique(folds))) < data.folds:
        raise UserError(
            f"{dataset.source} has only {filled} different texts or groups for data.folds={data.folds}. "
            "Use fewer folds."
        )
    parts = _cut(pool.where(folds != data.fold), task, ["validation"], "the other folds")
    warnings = [*dataset.warnings, *unsplit_classes(task, *(rows for rows, _ in parts.values()))]
    parts["test"] = (pool.where(folds == data.fold), f"the held-out fold, of {data.folds}")
    others = {name: split for name, split in dataset.splits.items() if name != "train"}
    return replace(dataset, splits=_capped(parts, data) | others, warnings=warnings)


def thinned(dataset: Dataset, share: float, seed: int) -> Dataset:
    """Drop a share of the training rows. Each seed drops different rows, the same for every method."""
    if not share:
        return dataset
    train = dataset.splits["train"]
    dropped = min(round(share * len(train.rows)), len(train.rows) - 1)
    kept = sorted(permutation(len(train.rows), seed, "drop")[dropped:])
    rest = Split(train.rows.take(kept), f"{train.origin}, less {dropped:,} by data.drop", train.uncapped)
    return replace(dataset, splits=dataset.splits | {"train": rest})


def joined(datasets: Mapping[str, Dataset]) -> Dataset:
    """Merge the data sets of a multi-task run into one, with splits such as `test.rte`."""
    splits: dict[str, Split] = {}
    unlabelled: dict[str, Split] = {}
    warnings = []
    for task_index, (task, dataset) in enumerate(datasets.items()):
        for name, split in dataset.splits.items():
            splits[f"{name}.{task}"] = replace(split, task_index=task_index)
        for file, split in dataset.unlabelled.items():
            unlabelled[file] = replace(split, task_index=task_index)
        warnings += [f"{task}: {warning}" for warning in dataset.warnings]
    source = "; ".join(dataset.source for dataset in datasets.values())
    return Dataset(source, splits, unlabelled, warnings, sum(each.skipped for each in datasets.values()))


def role_of(split: str) -> str:
    """Return a split's name without its task, such as `test` for `test.rte`."""
    return split.partition(".")[0]


def _cut(
    rows: Rows, task: Reading, names: Sequence[str], whole: str, times: NDArray[np.float64] | None = None
) -> _Parts:
    """Cut the named splits from the rows, and keep the rest as train."""
    if not names:
        return {"train": (rows, AS_GIVEN)}
    strata, is_steady = task.strata(rows.labels), task.config.splits_by_content
    if is_steady or times is not None:
        groups = numbered(units := units_of(rows))
        places = by_content(strata, units, names) if times is None else by_time(times.tolist(), units, names)
    else:
        places = hold_out(strata, groups := groups_of(rows), len(names))
    least = np.bincount(places, minlength=len(names) + 1).min()
    if times is not None and least < max(1, _LEAST_SHARE * len(rows)):
        raise UserError(
            f"The dates in '{task.config.time}' leave a split only {counted(least, 'row')}. Drop task.time."
        )
    if least < max(1, _LEAST_SHARE * len(rows) if is_steady else 0):
        raise UserError(
            f"task={task.config.name} has too few rows to spare some for {' and '.join(names)}: "
            f"{len(rows):,}, with {len({*groups}):,} different texts or groups. A class needs {FEWEST_ROWS} "
            f"rows in {FEWEST_GROUPS} of those. Add more, or give task.{' and task.'.join(names)}."
        )
    shares = {"train": 1 - SHARE * len(names)} | dict.fromkeys(names, SHARE)
    how = "" if times is None else ", by date"
    return {
        name: (rows.where(places == number), f"{share:.0%} of {whole}{how}")
        for number, (name, share) in enumerate(shares.items())
    }


def _capped(parts: _Parts, data: DataConfig) -> dict[str, Split]:
    splits = {}
    for name, (rows, origin) in parts.items():
        limit = data.max_train_rows if name == "train" else data.max_eval_rows
        splits[name] = Split(cap(rows, limit), origin, len(rows))
    return splits


def _unlabelled(source: Source, task: Reading, is_scored: bool, warnings: list[str]) -> dict[str, Split]:
    if is_scored or not task.config.submission.files:
        reason = f"{source.description} has no unlabelled official test set"
        warnings.append(f"No submission will be written: {reason}.")
        return {}
    unlabelled = {}
    for name, file in task.config.submission.files.items():
        if name in source.tables:
            rows = Rows.of(unlabelled_rows(source.tables[name], task))
            unlabelled[file] = Split(rows, "official test set", len(rows))
        else:
            warnings.append(f"{file} will not be written: {source.description} has no {name} set.")
    return unlabelled
