"""Greedy decoding on the padding-free path, in which rows that have ended make room for the next batch."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import Any

import torch
from torch import Tensor

from pet.data.batches import Batch
from pet.data.layout import Read, upload
from pet.models.architectures import Decoder
from pet.models.forward_pass import ForwardPass
from pet.models.key_cache import KeyCache


def can_decode(passes: ForwardPass, positions: int) -> bool:
    """Say whether this serves the model, for rows that may reach so many positions."""
    # Past its original length, Phi-3 turns to other rotations, and transformers then starts its cache anew.
    rotation = getattr(passes.network.config, "rope_parameters", None) or {}
    if rotation.get("rope_type") == "longrope" and positions > rotation["original_max_position_embeddings"]:
        return False
    # transformers' search keeps the processes of a split model in step.
    return passes.packed and isinstance(passes.architecture, Decoder) and not passes.packed_pass.is_exposed


@dataclass
class _Row:
    asked: int  # This is the length of its question.
    most: int
    ends: Collection[int]
    tokens: list[int] = field(default_factory=list)

    @property
    def position(self) -> int:
        return self.asked + len(self.tokens) - 1

    @property
    def goes_on(self) -> bool:
        return self.tokens[-1] not in self.ends and len(self.tokens) < self.most


@dataclass
class _Group:
    rows: list[_Row]  # These are still being written, in the cache's order.
    cache: KeyCache


class GreedySearch:
    """The newest batch and the rows that are left of earlier ones share each step's pass over the weights.

    The two have separate caches, so that the new rows are not padded to the length of the old ones.
    """

    def __init__(self, passes: ForwardPass) -> None:
        self._passes = passes
        self._groups: list[_Group] = []

    @torch.no_grad()
    def add(self, batch: Batch, most: int, ends: Collection[int]) -> tuple[Tensor, list[list[int]]]:
        """Return the states that predict the rows' targets, and a list for each row that `run` fills.

        One pass serves both, since an answer's keys lie after its question's, where each is overwritten
        before it can be seen. A row ends with its first end token, or when it has no more room.
        """
        self.run(until=len(batch.counts) // 2)
        if rows := [row for group in self._groups for row in group.rows]:
            length = max(row.position for row in rows) + 1
            self._groups = [_Group(rows, KeyCache.joined([group.cache for group in self._groups], length))]
        passes, cache = self._passes, KeyCache()
        with passes.prompted(batch) as batch:
            layout, targets = batch.layout, batch.read_targets(shift=-1)
            asked = layout.sizes - layout.pad(batch.per_token["is_answer"]).sum(1)
            read = Read(torch.cat([targets.tokens, layout.starts + asked - 1]), targets.layout)
            states = passes.packed_pass(batch, read, keep=partial(cache.fill, layout))
        of_targets, last = states.split([len(targets.tokens), len(asked)])
        limit = passes.architecture.max_length
        rows = [_Row(length, min(most, limit - length) if limit else most, ends) for length in asked.tolist()]
        self._groups += self._write([_Group(rows, cache)], last)
        return of_targets, [row.tokens for row in rows]

    @torch.no_grad()
    def run(self, until: int = 0) -> None:
        """Go on until no more than so many rows are left."""
        while sum(len(group.rows) for group in self._groups) > until:
            self._groups = self._write(self._groups, self._step())

    def _write(self, groups: Sequence[_Group], states: Tensor) -> list[_Group]:
        """Give each row its next token, and return the groups without the rows that have ended."""
        tokens = iter(self._passes.architecture.word_logits(states).argmax(-1).tolist())
        for group in groups:
            for row, token in zip(group.rows, islice(tokens, len(group.rows)), strict=True):
                row.tokens.append(token)
            group.rows = [group.rows[place] for place in group.cache.keep([r.goes_on for r in group.rows])]
        return [group for group in groups if group.rows]

    def _step(self) -> Tensor:
        """Run the last token of each row."""
        stack, caches = self._passes.packed_pass.stack, [group.cache for group in self._groups]
        rows, device = [row for group in self._groups for row in group.rows], caches[0].device
        ones, sizes = [1] * len(rows), [len(group.rows) for group in self._groups]
        batch = Batch({"input_ids": upload(torch.tensor([r.tokens[-1] for r in rows]), device)}, ones, ones)
        batch.layout.positions = upload(torch.tensor([row.position for row in rows]), device)
        for group, positions in zip(self._groups, batch.layout.positions.split(sizes), strict=True):
            group.cache.move_to(positions, max(row.position for row in group.rows) + 1)
        hidden = stack.embed(batch, batch.layout)
        terms = stack.position_terms(hidden, batch.layout)
        for layer in stack.blocks:
            how = stack.attention(layer, terms)
            parts: Any = (each.split(sizes) for each in stack.project(layer, hidden, terms, None))
            contexts = [cache.attend(layer, how, *own) for cache, *own in zip(caches, *parts, strict=True)]
            hidden = stack.complete(layer, torch.cat(contexts) if contexts[1:] else contexts[0], hidden)
        return stack.last_states(hidden)
