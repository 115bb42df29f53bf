"""A split's tokens, from the cache if it has them."""

from collections.abc import Iterator

from pet.data.batches import Examples, chunks
from pet.data.cache import cached_tokens
from pet.data.dataset import Split
from pet.data.row_store import Rows
from pet.data.tokens import TokenChunk
from pet.job.plan import Plan
from pet.models.loading import ModelLoader
from pet.models.tokenizer import TokenizerLoader
from pet.tasks import Task

_ROWS_AT_ONCE = 2048


def tokenize_split(plan: Plan, loader: ModelLoader, split: Split, task: Task | None = None) -> Examples:
    task, data = task or plan.tasks[split.task_index], plan.config.data
    tokens = cached_tokens(data.cache_dir, _chunks, task, split.rows, loader.tokenizer_loader, data.length)
    return Examples(split.rows, tokens, split.task_index)


def _chunks(task: Task, rows: Rows, loader: TokenizerLoader, max_length: int) -> Iterator[TokenChunk]:
    tokenizer, _ = loader.loaded
    return (TokenChunk.of(task.encode(tokenizer, some, max_length)) for some in chunks(rows, _ROWS_AT_ONCE))
