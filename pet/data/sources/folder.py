"""Finding a task's files in `data.dir`: JSON Lines, parallel text, the original download, or the hub's."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from pathlib import Path

from pet.config.task import TaskConfig
from pet.data.sources.formats import Dialect, conll, open_table, parallel, suffix_of
from pet.data.sources.formats.delimited import glue_table
from pet.data.sources.formats.dialect import tagged_columns
from pet.data.sources.formats.text import TextFile
from pet.data.sources.hub import parquet_source
from pet.data.sources.tables import Source, Table, split_name
from pet.errors import UserError

_LAYOUTS = {".jsonl": "JSON Lines", ".tsv": "TSV", ".seg": "three lines a row"}
_LAYOUTS_OF_KINDS = {
    "classification": {".csv": "CSV"},
    "token_classification": dict.fromkeys([*conll.SUFFIXES, ".txt"], "CoNLL"),
    "question_answering": {".json": "JSON"},
}


def folder_source(root: Path, task: TaskConfig) -> Source:
    folder = _task_folder(root, task)
    if tables := parallel_tables(folder, task):
        return Source(f"{folder} (parallel text)", tables, official=False)
    if "relation" in (dialect := Dialect.of(task)).expected and (paths := sorted(folder.glob("*.tsv"))):
        tables = tables_in(folder, [".tsv"], partial(open_table, dialect=dialect))
        if len(paths) == 1:
            return Source(str(paths[0]), {"train": open_table(paths[0], dialect)}, False, is_one_file=True)
        if tables:
            return Source(f"{folder} (facts)", tables, official=False)
    for suffix, layout in (_LAYOUTS | _LAYOUTS_OF_KINDS.get(task.kind, {})).items():
        if tables := tables_in(folder, [suffix], partial(_table, task=task)):
            tables |= _diagnostic(folder, task)
            return Source(f"{folder} ({layout})", tables, suffix == ".tsv", folder.name == task.source.folder)
    if any(folder.glob("train-*.parquet")):
        return parquet_source(folder, task)
    raise UserError(f"{folder} has no training file. data.dir should hold {expected_files(task)}.")


def expected_files(task: TaskConfig) -> str:
    files = f"{task.name}/train.jsonl, validation.jsonl and test.jsonl"
    files += "".join(f" and test_{variant}.jsonl" for variant in task.variants)
    if task.kind == "facts":
        return f"{task.name}/train.tsv, dev.tsv and test.tsv, or one such file"
    if task.kind == "seq2seq":
        return f"{task.name}/train.{task.text} and train.{task.label} with val and test alike, or {files}"
    if task.kind == "token_classification":
        return f"{task.name}/train.conll, validation.conll and test.conll, or {files}"
    if task.kind == "question_answering":
        return f"{task.name}/train-v1.1.json and dev-v1.1.json, or {files}"
    if task.kind == "aspect":
        return f"{task.name}/train.seg and test.seg, or {files}"
    if task.kind == "classification" and not task.labels:
        return f"{task.name}/train.csv and test.csv, or {files}"
    if any(file.endswith(".jsonl") for file in task.submission.files.values()):
        return f"{files}, or {task.source.folder}/train.jsonl and val.jsonl"
    if task.source.folder:
        dev = " and ".join(f"dev_{name}.tsv" for name in ["matched", *task.variants])
        files += f", or {task.source.folder}/train.tsv and {dev if task.variants else 'dev.tsv'}"
    return files


def tables_in(folder: Path, suffixes: Sequence[str], open_file: Callable[[Path], Table]) -> dict[str, Table]:
    """Open the files that are named after a split. Return no tables unless train is among them."""
    paths: dict[str, Path] = {}
    for path in sorted(folder.iterdir()):
        split = _split_of(path)
        if path.is_file() and suffix_of(path) in suffixes and re.match("(train|validation|test)(_|$)", split):
            if split in paths:
                raise UserError(f"{paths[split]} and {path.name} are both the {split} set. Keep one.")
            paths[split] = path
    return {split: open_file(path) for split, path in paths.items()} if "train" in paths else {}


def parallel_tables(folder: Path, task: TaskConfig) -> dict[str, Table]:
    """Pair up the files whose suffixes are the task's two columns, such as train.en and train.de."""
    if not (isinstance(task.text, str) and isinstance(task.label, str)):
        return {}
    columns = [task.text, task.label]

    def pair(path: Path) -> Table:
        start, _, packed = path.name.rpartition(f".{task.text}")
        if not (other := path.with_name(f"{start}.{task.label}{packed}")).is_file():
            raise UserError(f"{path} has no {other.name} beside it. Add that, or change task.label.")
        return parallel.table([path, other], columns, task.encoding)

    return tables_in(folder, [f".{task.text}"], pair)


def _split_of(path: Path) -> str:
    stem = path.name.partition(".")[0].removesuffix("_2016_flickr")  # This is Multi30k's usual test set.
    stem = re.sub(r"-v\d$|^.*-ud-", "", stem)  # SQuAD has train-v1.1, and a treebank en_ewt-ud-train.
    # SemEval's files are often named Restaurants_Train.xml.seg and Restaurants_Test_Gold.xml.seg.
    return split_name(re.sub("(?i)^restaurants_|_gold$", "", stem) if suffix_of(path) == ".seg" else stem)


def _task_folder(root: Path, task: TaskConfig) -> Path:
    names = [name.lower() for name in (task.name, task.source.folder) if name]
    for name, folder in product(names, sorted(root.iterdir())):
        if folder.name.lower() == name and folder.is_dir():
            return folder
    if root.resolve().name.lower() in names:
        return root
    hub = f", or set data.dir=null to read {task.source.hub} from the hub" if task.source.hub else ""
    raise UserError(f"{root} has no folder for task={task.name}. Give it {expected_files(task)}{hub}.")


def _table(path: Path, task: TaskConfig) -> Table:
    encoding = task.encoding or "utf-8"
    if suffix_of(path) == ".tsv":
        return glue_table(TextFile.open(path, str(path), encoding), task.source.header)
    return open_table(path, Dialect(encoding, tagged=tagged_columns(task)))


def _diagnostic(folder: Path, task: TaskConfig) -> dict[str, Table]:
    """Open the diagnostic set, which has a folder of its own beside the task's."""
    if subset := task.source.diagnostic:
        upper = subset.upper()
        for name in ("diagnostic/diagnostic.tsv", f"{upper}/{upper}.tsv", f"{subset}/test.jsonl"):
            if (path := folder.parent / name).is_file():
                return {"diagnostic": _table(path, task)}
    return {}
