"""`data.max_length=auto`: a length that fits nearly all rows, and every target."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

import numpy as np

from pet.config.schema import Config
from pet.config.sources import source_fingerprints
from pet.config.typed import as_plain
from pet.data.cache import cached_value
from pet.data.rows import Row
from pet.data.splits import cap
from pet.data.tokens import TARGET, Sizes, Tokens
from pet.errors import UserError
from pet.methods import Method
from pet.tasks import Task, Tasks
from pet.tasks.task_data import TaskData

if TYPE_CHECKING:
    from pet.models.loading import ModelLoader

LEAST = 256  # Rows are not padded to the length, so room to spare costs nothing, and serves later rows.
_NEARLY_ALL, _SAMPLE_ROWS = 0.99, 2000
_STEP = 64
_WITHOUT_A_LIMIT = 2048  # For a model such as T5, whose positions are relative.
_WHOLE = 10**7


def fitting_length(
    task_data: TaskData,
    tasks: Tasks,
    method: Method,
    config: Config,
    loader: Callable[[], ModelLoader],
    model_key: Sequence[Any],
) -> int:
    """It is the same for all seeds and folds. `model_key` covers what the blueprint's tokens depend on."""
    key: list[Any] = [
        model_key,
        task_data.fingerprints,
        as_plain(task_data.config),
        source_fingerprints(*tasks),
    ]
    key += [version("transformers"), method.options(), config.budget is None]
    return cached_value(
        config.data.cache_dir, ["length", key], _measure, task_data, tasks, method, config, loader
    )


def _measure(
    task_data: TaskData, tasks: Tasks, method: Method, config: Config, loader: Callable[[], ModelLoader]
) -> int:
    tokenizer, model = (made := loader()).tokenizer, made.meta_model()
    limit, writes = model.architecture.max_length, bool(tasks.head_shapes[0].writing)
    if limit and (taken := method.positions(model)):
        # A budget may ask for many more virtual tokens than the method's default.
        limit = max(limit // 2, limit - (max(taken, LEAST) if config.budget else taken))
    limit = limit or _WITHOUT_A_LIMIT
    needed = 0
    for task, whole in zip(tasks, task_data.wholes, strict=True):
        if writes:
            for name, split in whole.splits.items():
                needed = max(needed, _length_for_targets(task, tokenizer, split.rows, limit, name))
        else:
            sample = cap(whole.splits["train"].rows, _SAMPLE_ROWS)
            lengths = [max(size.sequences) for size in _sizes(task, tokenizer, sample, limit)]
            needed = max(needed, int(np.quantile(lengths, _NEARLY_ALL, method="higher")))
    return min(limit, max(LEAST, -(-needed // _STEP) * _STEP))


def _length_for_targets(task: Task, tokenizer: Any, rows: Sequence[Row], limit: int, split: str) -> int:
    lengths = [max(size.sequences) for size in _sizes(task, tokenizer, rows, _WHOLE)]

    def targets(row: Row, length: int) -> int:
        return int(np.count_nonzero(task.encode(tokenizer, [row], length).marks & TARGET))

    beyond = (rows[place] for place, length in enumerate(lengths) if length > limit)
    if cut := sum(targets(row, limit) < targets(row, _WHOLE) for row in beyond):
        raise UserError(
            f"The targets of {cut:,} of {len(rows):,} {split} rows don't fit in the model's {limit:,} "
            "tokens. "
            f"Shorten those rows, or set data.max_length={limit} to have them cut."
        )
    return max(lengths)


def _sizes(task: Task, tokenizer: Any, rows: Sequence[Row], length: int) -> Iterator[Sizes]:
    for start in range(0, len(rows), _SAMPLE_ROWS):
        tokens: Tokens = task.encode(tokenizer, rows[start : start + _SAMPLE_ROWS], length)
        yield from map(tokens.sizes_of, range(len(tokens.truncated)))
