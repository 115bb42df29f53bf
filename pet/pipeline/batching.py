"""Dividing a step's rows into a pipeline's micro-batches."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import islice

from pet.config.schema import TrainConfig
from pet.data.tokens import Tokens
from pet.models.model import Model
from pet.pipeline.schedules import can_interleave
from pet.training.batching import balance
from pet.training.micro_batches import within


def rows_per_micro_batch(train: TrainConfig, stages: int) -> int:
    """Return the average number of rows in a pipeline's micro-batch."""
    whole = train.batch_size * train.duplicates
    if isinstance(train.micro_batch_size, int):
        return min(train.micro_batch_size, whole)
    # The bubble grows with the rows, and the passes' own cost with their number. This balances the two.
    return max(1, round((whole / max(1, stages - 1)) ** 0.5))


def balance_for_stages(
    processes: int, model: Model, rows: int, most_tokens: int | None, tokens: Tokens, positions: Sequence[int]
) -> list[list[int]]:
    """Divide evenly, but for halves at the ends, since all other stages wait for the first and last.

    More are halved until the number suits virtual stages. That holds without those too, for equal results.
    """
    wholes = balance_evenly(model, rows, most_tokens, tokens, positions)
    if len(wholes) == 1:
        return wholes
    firsts: list[list[int]] = []
    lasts: list[list[int]] = []
    while len(fullest := max(wholes, key=len, default=[])) > 1:
        wholes.remove(fullest)
        for end, half in zip((firsts, lasts), balance(fullest, tokens.lengths, 2), strict=True):
            end.append(half)
        if can_interleave(len(wholes) + 2 * len(firsts), processes):
            break
    return [*firsts, *wholes, *lasts]


def balance_evenly(
    model: Model, rows: int, most_tokens: int | None, tokens: Tokens, positions: Sequence[int]
) -> list[list[int]]:
    """Divide into micro-batches of so many rows on average, whose token counts are as equal as can be."""
    sizes = {position: tokens.size_of(position).sequences for position in positions}
    lengths = {position: sum(row) for position, row in sizes.items()}

    def cut(shard: Sequence[int], limit: int | None) -> list[list[int]]:
        rest = iter(shard)
        return [[*islice(rest, len(part))] for part in within(limit, model, [sizes[row] for row in shard])]

    count = -(-len(positions) // rows)
    if not model.passes.pads:
        if most_tokens:
            count = min(
                len(positions),
                max(count, -(-model.passes.tokens_in([sizes[row] for row in positions]) // most_tokens)),
            )
        return [part for shard in balance(positions, lengths, count) for part in cut(shard, most_tokens)]
    # Padded rows go with those of like length, under the lowest limit that needs no more micro-batches.
    ordered = sorted(positions, key=lambda position: -lengths[position])
    limits = range(model.passes.tokens_in([sizes[row] for row in ordered]) + 1)
    limit = bisect_left(limits, True, key=lambda limit: len(cut(ordered, limit)) <= count)
    return cut(ordered, min(limit, most_tokens or limit))
