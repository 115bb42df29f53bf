"""Greedy decoding on the padding-free path, in which a row that has ended leaves the batch."""

from collections.abc import Collection, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from pet.data.batches import Batch
from pet.data.layout import Layout, Read, upload
from pet.models.architectures import Decoder
from pet.models.attention import Attention, attend_to_seen
from pet.models.forward_pass import ForwardPass

_GROWTH = 32  # The cache grows by so many positions at a time.


def can_decode(passes: ForwardPass, positions: int) -> bool:
    """Say whether this serves the model, for rows that may reach so many positions."""
    # Past its original length, Phi-3 turns to other rotations, and transformers then starts its cache anew.
    rotation = getattr(passes.network.config, "rope_parameters", None) or {}
    if rotation.get("rope_type") == "longrope" and positions > rotation["original_max_position_embeddings"]:
        return False
    # transformers' search keeps the processes of a split model in step.
    return passes.packed and isinstance(passes.architecture, Decoder) and not passes.packed_pass.is_exposed


class GreedySearch:
    """One pass over the rows serves both to score their answers and to start the search.

    An answer's keys and values lie after its question's, where each is overwritten before it can be seen.
    """

    @torch.no_grad()
    def __init__(self, passes: ForwardPass, batch: Batch) -> None:
        self._passes, self._cache = passes, _KeysAndValues()
        with passes.prompted(batch) as batch:
            layout, targets = batch.layout, batch.read_targets(shift=-1)
            asked = layout.sizes - layout.pad(batch.per_token["is_answer"]).sum(1)
            read = Read(torch.cat([targets.tokens, layout.starts + asked - 1]), targets.layout)
            states = passes.packed_pass(batch, read, keep=partial(self._cache.fill, layout))
        self.target_states, self._last_states = states.split([len(targets.tokens), len(asked)])
        self._lengths: list[int] = asked.tolist()

    def run(self, max_new_tokens: int, ends: Collection[int]) -> list[list[int]]:
        """Return each row's new tokens, up to its first end or to the most that it has room for."""
        stack, states = self._passes.architecture, self._last_states
        limit, written = stack.max_length, [list[int]() for _ in self._lengths]
        most = [min(max_new_tokens, limit - length) if limit else max_new_tokens for length in self._lengths]
        rows = [*range(len(most))]  # These are still being written, in the cache's order.
        while True:
            for row, token in zip(rows, stack.word_logits(states).argmax(-1).tolist(), strict=True):
                written[row].append(token)
            going_on = [written[row][-1] not in ends and len(written[row]) < most[row] for row in rows]
            if not any(going_on):
                return written
            rows = [rows[place] for place in self._cache.keep(going_on)]
            positions = [self._lengths[row] + len(written[row]) - 1 for row in rows]
            states = self._step([written[row][-1] for row in rows], positions)

    def _step(self, tokens: list[int], positions: list[int]) -> Tensor:
        """Run one token of each row, at these positions."""
        stack, device, ones = self._passes.packed_pass.stack, self._last_states.device, [1] * len(tokens)
        batch = Batch({"input_ids": upload(torch.tensor(tokens), device)}, ones, ones)
        layout = batch.layout
        layout.positions = upload(torch.tensor(positions), device)
        # This says how far back each key of the cache lies from its row's new token.
        distances = layout.positions[:, None] - torch.arange(max(positions) + 1, device=device)
        seen: dict[int | None, Tensor] = {None: distances >= 0}
        hidden = stack.embed(batch, layout)
        terms = stack.position_terms(hidden, layout)
        for layer in stack.blocks:
            how = stack.attention(layer, terms)
            if how.window is not None and how.window not in seen:
                seen[how.window] = seen[None] & (distances <= how.window)
            query, *new = stack.project(layer, hidden, terms, None)
            keys, values = self._cache.extend(layer, new, layout, distances.shape[1])
            # The heads that share a head of keys pass for several queries, so that no key is copied.
            grouped = query.to(values.dtype).unflatten(1, (keys.shape[1], -1))
            mask, how = seen[how.window][:, None, None], Attention(scale=how.scale, cap=how.cap)
            context = attend_to_seen(grouped, keys, values, mask, how)
            hidden = stack.complete(layer, context.flatten(1), hidden)
        return stack.last_states(hidden)


class _KeysAndValues:
    """Each block has its keys and its values as [rows, heads, positions, head size]."""

    def __init__(self) -> None:
        self._of_blocks: dict[Any, list[Tensor]] = {}

    def fill(self, layout: Layout, block: Any, key: Tensor, value: Tensor) -> None:
        flat = key.to(value.dtype), value
        self._of_blocks[block] = [layout.pad(each).transpose(1, 2).contiguous() for each in flat]

    def extend(self, block: Any, new: Sequence[Tensor], layout: Layout, length: int) -> list[Tensor]:
        """Add a key and a value to each row, and return those of the first `length` positions."""
        held = self._of_blocks[block]
        if held[0].shape[2] < length:
            held[:] = [pad(each, (0, 0, 0, _GROWTH)) for each in held]
        for each, own in zip(held, new, strict=True):
            each[layout.rows, :, layout.positions] = own.to(each.dtype)
        return [each[:, :, :length] for each in held]

    def keep(self, flags: Sequence[bool]) -> list[int]:
        """Move the last rows into the places of those that go, and return the former place of each row."""
        order = [*range(count := sum(flags))]
        gaps = [place for place in order if not flags[place]]
        for gap, last in zip(gaps, (p for p in range(count, len(flags)) if flags[p]), strict=True):
            order[gap] = last
        for held in self._of_blocks.values() if count < len(flags) else ():
            for each in held:
                for gap in gaps:
                    each[gap] = each[order[gap]]
            held[:] = [each[:count] for each in held]
        return order
