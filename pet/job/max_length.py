"""`data.max_length=auto`: a length that fits nearly all rows, and every target."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from pet.data.rows import Row
from pet.data.splits import cap
from pet.data.tokens import RowSize, Tokens
from pet.errors import UserError
from pet.methods import Method
from pet.models.options import ModelSource
from pet.tasks import Task, TaskData, Tasks

LEAST = 256  # Rows are not padded to the length, so room to spare costs nothing, and serves later rows.
_NEARLY_ALL, _SAMPLE_ROWS = 0.99, 2000
_STEP = 64
_WITHOUT_A_LIMIT = 2048  # This serves a model such as T5, whose positions are relative.
_WHOLE = 10**7


def fitting_length(task_data: TaskData, source: ModelSource, method: Method, has_budget: bool) -> int:
    """Choose one length for all seeds and folds."""
    from pet.models.loading import ModelLoader

    tasks = Tasks(task_data.config)
    for task, whole in zip(tasks, task_data.wholes, strict=True):
        task.fit(whole.splits["train"].rows.labels)
    loader = ModelLoader(source, tasks.heads, LEAST)
    tokenizer, model = loader.tokenizer, loader.meta_model()
    limit = model.architecture.max_length
    if limit and (taken := method.positions(model)):
        # A budget may ask for many more virtual tokens than the method's default.
        limit = max(limit // 2, limit - (max(taken, LEAST) if has_budget else taken))
    limit = limit or _WITHOUT_A_LIMIT
    needed = 0
    for task, whole in zip(tasks, task_data.wholes, strict=True):
        if "is_target" in task.encode(tokenizer, whole.splits["train"].rows[:1], limit):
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
        return sum(task.encode(tokenizer, [row], length)["is_target"][0])

    beyond = (rows[place] for place, length in enumerate(lengths) if length > limit)
    if cut := sum(targets(row, limit) < targets(row, _WHOLE) for row in beyond):
        raise UserError(
            f"The targets of {cut:,} of {len(rows):,} {split} rows don't fit in the model's {limit:,} "
            "tokens. "
            f"Shorten those rows, or set data.max_length={limit} to have them cut."
        )
    return max(lengths)


def _sizes(task: Task, tokenizer: Any, rows: Sequence[Row], length: int) -> Iterator[RowSize]:
    for start in range(0, len(rows), _SAMPLE_ROWS):
        tokens = Tokens.of(task.encode(tokenizer, rows[start : start + _SAMPLE_ROWS], length))
        yield from map(tokens.size_of, range(len(tokens.lengths)))
