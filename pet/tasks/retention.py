"""`task.retain`: general text, on which a run measures how much its model has forgotten."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any

from pet.config.schema import DataConfig
from pet.config.task import TaskConfig
from pet.data.dataset import AS_GIVEN, Split
from pet.data.row_store import Rows
from pet.data.rows import Tally, read_rows
from pet.data.sources.finding import find_source
from pet.data.splits import cap
from pet.errors import UserError
from pet.tasks.detection import inferred
from pet.tasks.kinds import kind_of, load_task
from pet.tasks.task import Task

# These keys describe the task's own files, and say nothing about this one.
_OF_FILES = "target validation test text text_pair label labels group time encoding delimiter decimal sheet"


@dataclass(frozen=True)
class Retained:
    task: Task  # It reads the rows as plain text, as chats, or for an encoder-decoder as pairs.
    split: Split
    warnings: list[str]


def read_retained(config: TaskConfig, data: DataConfig, has_template: Callable[[], bool]) -> Retained | None:
    if not (place := config.settings.get("retain")):
        return None
    kind = "seq2seq" if config.kind == "seq2seq" else "causal"
    blank: dict[str, Any] = dict.fromkeys(_OF_FILES.split())
    nowhere: dict[str, Any] = {field.name: None for field in fields(config.source)} | {"generated": False}
    own = replace(config, **blank, kind=kind, train=place, source=replace(config.source, **nowhere))
    own = replace(own, options={}, settings={"chat": "auto"}, metric="perplexity", metrics=[])
    try:
        table = find_source(own, data, False, kind_of(own).plain_columns).tables["train"]
        own, _ = inferred(own, table, has_template)
    except UserError as error:
        cause = str(error).replace("task.train", "task.retain")
        raise UserError(
            f"task.retain needs plain text, chats or pairs, under the usual column names. {cause}"
        ) from error
    task, tally = load_task(own.with_settings(chat=own.settings["chat"] is True or None)), Tally()
    rows = Rows.of(read_rows(table, task, tally, data.skip_invalid, is_train=False))
    split = Split(cap(rows, data.max_eval_rows), AS_GIVEN, len(rows))
    return Retained(task, split, [*table.notes, *tally.warnings()])
