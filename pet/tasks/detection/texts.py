"""The columns of a generative task: the model's input, and the text that it is to generate."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from pet.config.task import TaskConfig, column_names
from pet.data.cells import flat
from pet.data.sources.tables import Table
from pet.data.spelling import column_key, quoted
from pet.errors import UserError
from pet.metrics.texts import is_unspaced
from pet.tasks.autoencoder import Autoencoder
from pet.tasks.causal import Causal, CausalOptions
from pet.tasks.chat import SYSTEM_COLUMNS
from pet.tasks.detection.columns import (
    Profiles,
    as_spelled,
    choices_among,
    first_named,
    free_columns,
    unclear,
)
from pet.tasks.detection.profiles import profiles_of
from pet.tasks.final_answers import LIKELIHOOD
from pet.tasks.kinds import kind_of
from pet.tasks.multiple_choice import choice_columns
from pet.tasks.writing import PROMPT_SLOT, WritingTask

_INPUT_NAMES = ["prompt", "instruction", "source", "src", "input", "question", "article", "document", "text"]
_REPLY_NAMES = ["completion", "response"]
_TARGET_NAMES = [*_REPLY_NAMES, "target", "tgt", "output", "answer", "summary", "translation", "label"]
_TEMPLATE_TOKEN = re.compile(r"<\|(im_start|start_header_id|user|system)\|>|\[INST\]|<start_of_turn>")


def generative_kind(task: TaskConfig, table: Table) -> str | None:
    """Return the task's kind if it is generative. Under `auto`, return one if the rows leave no doubt."""
    if task.kind != "auto" or task.target:
        return (
            task.kind if issubclass(kind_of(task), WritingTask) and task.kind != "multiple_choice" else None
        )
    if isinstance(task.train, list):
        return "seq2seq"
    if answer := task.settings.get("answer"):
        may_choose = answer == "choice" and (choice_columns(task) or choices_among(profiles_of(table)))
        return None if may_choose or answer == LIKELIHOOD else "causal"
    names = {*map(column_key, map(str, _first_values(table)))}
    is_causal = names & {"messages", "conversations"} or {"prompt", "completion"} <= names
    return "causal" if is_causal and not (task.text or task.label) else None


def _first_values(table: Table) -> Mapping[str, Any]:
    return next((values for _, values, fault in table.records() if not fault), {})


def with_texts(task: TaskConfig, table: Table) -> tuple[TaskConfig, list[str]]:
    """Return the task with its columns, and the columns that it does not use."""
    if task.source.is_published:
        return task, []
    profiles, kind = profiles_of(table), kind_of(task)
    if not task.text and all(len(name.split()) > 2 for name in profiles):
        header = "[source,target]" if len(profiles) == 2 else "[text]"
        raise UserError(
            f"{table.name} seems to have no header: its first line is {quoted(profiles)}. "
            f"Add a line that names the columns, or name them as in task.source.header={header}."
        )
    task, alone = as_spelled(task, profiles, table), issubclass(kind, Autoencoder)
    if alone and task.label:
        raise UserError(f"task.kind={task.kind} rebuilds its text, and has no task.label. Drop it.")
    is_causal = issubclass(kind, Causal)
    is_chat = is_causal and CausalOptions.of(task).chat is True
    chats = {name: profile for name, profile in profiles.items() if profile.chats}
    if chats and not is_causal and not task.text:
        raise UserError(
            f"{table.name} holds chats, which are for task.kind=causal with a model such as smollm2."
        )
    if is_causal and chats and task.text in (None, *chats):
        task = replace(task, text=task.text or first_named(chats, _INPUT_NAMES) or next(iter(chats)))
        task, is_chat = task.with_settings(chat=True), True
        task = replace(task, label=task.label or first_named(free_columns(task, profiles), _REPLY_NAMES))
    elif alone:
        task = replace(task, text=task.text or _column(task, profiles, table, ["text"], "text"))
    else:
        task = _with_both(task, profiles, table, needs_label=not is_causal or is_chat)
    if is_causal and not (task.label or is_chat or task.metrics):
        task = replace(task, metrics=["perplexity", "token_accuracy"])
    target = profiles.get(str(task.label))
    # BLEU counts runs of up to four words.
    lacks_words = target and (target.words < 4 * target.filled or is_unspaced(target.values))
    if task.metric == "auto" and kind.metrics_for(task)[0] == "bleu" and lacks_words:
        task = replace(task, metric="chrf")
    system = SYSTEM_COLUMNS if task.settings.get("chat") else ()
    return task, [name for name in free_columns(task, profiles) if column_key(name) not in system]


def with_framing(task: TaskConfig, table: Table, has_template: Callable[[], bool]) -> TaskConfig:
    """Resolve task.chat=auto: a prompt goes through the model's template, unless it has been through one."""
    if (
        not (issubclass(kind_of(task), Causal) and task.label)
        or (own := CausalOptions.of(task)).chat != "auto"
    ):
        return task
    first = flat(_first_values(table))
    columns = column_names(task.text)
    if _TEMPLATE_TOKEN.search(f"{own.prompt} {[first.get(name) for name in columns]}"):
        return task
    if has_template():
        return task.with_settings(chat=True)
    if system := [name for name in first if column_key(name) in SYSTEM_COLUMNS and name not in columns]:
        task = replace(task, text=[*system, *columns])
    # A completion continues its prompt as typed. An answer would otherwise be glued to its question.
    is_answer = own.prompt is None and column_key(str(task.label)) != "completion"
    return task.with_settings(prompt=f"{PROMPT_SLOT}\n") if is_answer else task


def _with_both(task: TaskConfig, profiles: Profiles, table: Table, needs_label: bool) -> TaskConfig:
    texts = _texts(task, profiles)
    is_pair = not (task.text or task.label) and len(texts) == 2
    if not (needs_label or task.text or task.label or first_named(profiles, _TARGET_NAMES)):
        task = replace(task, text=first_named(profiles, ["text"]))
    # Whoever names only a column `text` means plain text, whatever else the table has.
    if not task.label and (needs_label or task.text not in ("text", "Text")):
        task = replace(task, label=first_named(free_columns(task, profiles), _TARGET_NAMES))
    if not task.text:
        free = free_columns(task, profiles)
        both = [first_named(free, names) for names in (["instruction", "question"], ["input", "context"])]
        if all(both):  # Alpaca's and Dolly's files have both, and the second is often empty.
            task = replace(task, text=[*filter(None, both)])
        elif is_pair and not task.label and (needs_label or "text" not in texts):
            task = replace(task, text=first_named(free, _INPUT_NAMES) or texts[0])
            needs_label = True
        else:
            task = replace(task, text=_column(task, profiles, table, _INPUT_NAMES, "text"))
    if needs_label and not task.label:
        task = replace(task, label=_column(task, profiles, table, _TARGET_NAMES, "label"))
    return task


def _texts(task: TaskConfig, profiles: Profiles) -> list[str]:
    return [name for name, profile in free_columns(task, profiles).items() if profile.may_be_text]


def _column(task: TaskConfig, profiles: Profiles, table: Table, usual: list[str], key: str) -> str:
    texts = _texts(task, profiles)
    if found := first_named(free_columns(task, profiles), usual) or (texts[0] if len(texts) == 1 else None):
        return found
    what = "the text" if key == "text" else "the text to generate"
    unclear(table, what, texts, profiles, f"task.{key} to one")
