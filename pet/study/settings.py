"""Which runs are repeats of one setting, and how to name settings by what differs between them."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from pet.config.stored import flattened
from pet.runs.result import Result
from pet.system.files import fingerprint

Setting = dict[str, Any]
"""A setting is a run's spec with dotted keys, without its seed, fold, learning rate and a trial's cut."""

T = TypeVar("T")
K = TypeVar("K")

# These belong to a method, so that their differing between two methods says nothing.
_OWN = ("method.", "sources.")
_ROWS = ["data.max_train_rows", "data.drop", "train.batch_size"]
# Each of these is left out of a label where the keys beside it account for its differing.
_FOLLOWS = {
    "data.rows.train": ["data.max_train_rows"],
    "train.steps": ["train.epochs", *_ROWS],
    "train.eval_every": ["train.steps", *_ROWS],
    **{f"optimizer.{key}": ["optimizer.name"] for key in ("betas", "eps", "momentum")},
}
# These mean something else under another vocabulary.
_PER_TOKEN = ("perplexity", "token_accuracy", "loss")
_NAMES = {
    **{f"model.{key}": key for key in ("dtype", "quantize", "pretrained", "uniform_init", "bpe")},
    **{f"task.{key}": key for key in ("label_smoothing", "beams", "bottleneck", "noise")},
    "optimizer.name": "optimizer",
    "model.head_init": "head_init",
    "model.pooling": "pooling",
    "task.mixing": "mixing",
    "task.temperature": "temperature",
    "init_from.weights": "init_from",
    "init_from.head": "init_head",
    "data.rows.train": "train_rows",
}


def grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups: dict[K, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def setting_of(result: Result) -> Setting:
    setting = flattened(result.spec) | {"method.name": result.method}
    for key in ("seed", "data.fold", "train.cut", "optimizer.lr"):
        setting.pop(key, None)
    if result.head_follows_lr:
        setting.pop("optimizer.head_lr", None)
    if result.folds:  # Folds differ a little in size, and so in the steps that an epoch has.
        setting |= {"train.epochs": result.epochs, "train.eval_every": result.eval_every}
        setting |= {"train.steps": None} if result.epochs is not None else {}
    return setting


def model_key(result: Result) -> str:
    """Identify the model by content, as a run's identity does, so that moving it changes nothing."""
    return str(setting_of(result).get("model.backbone", result.model))


def table_key(result: Result) -> tuple[str, ...]:
    """Return what comparable runs share: one model, chosen and scored on the same rows."""
    setting = setting_of(result)
    tested = ["data.rows.test", *(f"data.rows.{part.split}" for part in result.parts)]
    if result.folds:
        tested = [key for key in setting if key.startswith("data.rows.train")]
        tested += ["data.folds", "data.max_eval_rows"]
    rows = [setting.get(key) for key in tested] + [part[2:] for part in result.parts]
    rows += [setting["data.split_by"]] if "data.split_by" in setting else []
    if result.metric in _PER_TOKEN:
        rows += filter(None, map(setting.get, ["model.bpe", "model.added_tokens"]))
    chosen_on = [value for key, value in setting.items() if key.startswith("data.rows.validation")]
    return result.task, model_key(result), result.metric, fingerprint(rows), fingerprint(chosen_on)


def row_key(result: Result) -> str:
    """Return a key shared by the runs that differ only in their seed, fold and learning rate."""
    return json.dumps([table_key(result), setting_of(result)], sort_keys=True)


def as_asked(result: Result) -> Setting:
    """Return the setting with the budget and the epochs, which make better names than what they led to."""
    budget = result.budgets[0].asked if result.budgets else None
    return {"method.budget": budget, "train.epochs": result.epochs} | setting_of(result)


def labels(settings: Sequence[Setting], on_any_task: Sequence[Setting]) -> list[str]:
    """Label one table's rows. A method's options are compared over all tasks, so that it keeps one name."""
    shared = _differing(settings, own=False)
    if "train.steps" not in shared and not any("data.folds" in setting for setting in settings):
        shared = [key for key in shared if key != "train.epochs"]
    shared = [key for key in shared if not _follows(key, _FOLLOWS.get(key, []), settings)]
    keys = []
    for setting in settings:
        kin = [other for other in on_any_task if other["method.name"] == setting["method.name"]]
        own = _differing(kin, own=True)
        if len({other["method.budget"] for other in kin} - {None}) > 1:
            own = [key for key in own if key == "method.budget" or not _follows(key, ["method.budget"], kin)]
        else:
            own = [key for key in own if key != "method.budget"]
        if len({"optimizer.head_lr" in other for other in kin}) > 1:
            own.append("optimizer.head_lr")
        keys.append([key for key in dict.fromkeys([*own, *shared]) if setting.get(key) is not None])

    def label(setting: Setting, its_keys: list[str], exact: bool) -> str:
        words = (f"{_name(key)}={_value(setting[key], exact)}" for key in its_keys)
        return " ".join([setting["method.name"], *words])

    short = [label(*row, exact=False) for row in zip(settings, keys, strict=True)]
    uses = Counter(short)
    named = [*map(label, settings, keys, (uses[text] > 1 for text in short))]
    uses = Counter(named)
    return [text if uses[text] == 1 else f"{text} #{number}" for number, text in enumerate(named, start=1)]


def _differing(settings: Sequence[Setting], own: bool) -> list[str]:
    keys = dict.fromkeys(key for setting in settings for key in setting if key.startswith(_OWN) == own)
    differing = []
    for key in keys:
        # A head without its own learning rate is part of the method, not a difference in the set-up.
        among = [setting for setting in settings if key != "optimizer.head_lr" or key in setting]
        if len({json.dumps(setting.get(key)) for setting in among}) > 1:
            differing.append(key)
    return differing


def _follows(key: str, causes: Sequence[str], settings: Sequence[Setting]) -> bool:
    """Say whether the key's values are a function of those of the causes."""
    # Under train.max_steps, the steps follow from nothing.
    if not causes or ("train.epochs" in causes and any(s["train.epochs"] is None for s in settings)):
        return False
    given = [json.dumps([setting.get(cause) for cause in causes]) for setting in settings]
    found = [json.dumps(setting.get(key)) for setting in settings]
    return len({*zip(given, found, strict=True)}) == len({*given})


def _name(key: str) -> str:
    return _NAMES.get(key) or re.sub(r"^(method|train|optimizer|model\.config)\.", "", key)


def _value(value: Any, exact: bool) -> str:
    if isinstance(value, list):
        return f"[{','.join(_value(item, exact) for item in value)}]"
    if isinstance(value, dict):  # This is a schedule segment.
        return f"{value['optimizer']['name']}:{value['optimizer']['lr']:.3g}@{value['after']}"
    if isinstance(value, str):
        return value[:6] if len(value) == 64 and not exact else value  # It shortens a fingerprint.
    return f"{value:.3g}" if isinstance(value, float) and not exact else json.dumps(value)
