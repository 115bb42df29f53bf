"""Attention over rows laid end to end, which keeps each row to itself."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import dropout as drop
from torch.nn.functional import scaled_dot_product_attention

from pet.data.layout import Layout
from pet.models import flash
from pet.models.fast import fused


class Attention(NamedTuple):
    """This says how a layer's queries weigh the keys of their row."""

    dropout: float = 0.0
    causal: bool = False
    window: int | None = None  # A query sees only the keys that are at most so far away.
    scale: float | None = None  # This scales the scores. None is one over the root of the head size.
    cap: float | None = None  # The scores are squashed to within this, by tanh.
    bias: Tensor | None = None  # This [heads, longest row, longest row] is added to the scores.

    def has_flash(self, device: torch.device, dtype: torch.dtype, head_size: int) -> bool:
        return (
            self.cap is None and self.bias is None and flash.applies(device, dtype, head_size, self.dropout)
        )


def attend(
    query: Tensor, key: Tensor, value: Tensor, queries: Layout, keys: Layout, how: Attention
) -> Tensor:
    """Attend within each row, from [tokens, heads, head size] to [query tokens, hidden].

    Without a window, and unless it is causal, a row may have fewer or more queries than keys.
    """
    # Under autocast, rotary positions leave the queries and keys wider than the values.
    query, key = query.to(value.dtype), key.to(value.dtype)
    options = how.dropout, how.window, how.causal, how.scale
    if how.has_flash(value.device, value.dtype, value.shape[2]):
        return flash.attention(query, key, value, (queries, keys), *options).flatten(1)
    if how.cap is None:
        context = fused.attention(query, key, value, queries, keys, *options, how.bias)
        if context is not None:
            return context.flatten(1)
    if (group := query.shape[1] // key.shape[1]) > 1:
        key, value = (heads[:, :, None].expand(-1, -1, group, -1).flatten(1, 2) for heads in (key, value))
    # A loop over rows costs a CPU little, but leaves a GPU waiting for launches.
    plainly = attend_row_by_row if query.is_cpu else attend_at_once
    return plainly(query, key, value, queries, keys, how).flatten(1)


def attend_row_by_row(
    query: Tensor, key: Tensor, value: Tensor, queries: Layout, keys: Layout, how: Attention
) -> Tensor:
    def rows(flat: Tensor, layout: Layout) -> Sequence[Tensor]:
        return flat.transpose(0, 1)[None].split(layout.lengths, dim=2)  # Each is [1, heads, length, size].

    outputs = [
        attend_to_seen(q, k, v, _band(q, k, how), how)[0].transpose(0, 1)
        for q, k, v in zip(rows(query, queries), rows(key, keys), rows(value, keys), strict=True)
    ]
    return torch.cat(outputs)


def attend_at_once(
    query: Tensor, key: Tensor, value: Tensor, queries: Layout, keys: Layout, how: Attention
) -> Tensor:
    """Pad for this one call, which serves any GPU, precision and kind of score."""
    q, k, v = (rows.transpose(1, 2) for rows in (queries.pad(query), keys.pad(key), keys.pad(value)))
    seen = _band(q, k, how)
    if not how.causal:  # If it is, the padding comes last, where no real query looks.
        real = keys.mask[:, None, None, :]
        # A padding query beyond the window of every real key would have nothing to attend to.
        seen = real if seen is None else real & (seen | ~queries.mask[:, None, :, None])
    return queries.unpad(attend_to_seen(q, k, v, seen, how).transpose(1, 2))


def attend_to_seen(q: Tensor, k: Tensor, v: Tensor, seen: Tensor | None, how: Attention) -> Tensor:
    """Attend to the keys in `seen`, or without it to all, or if causal to all up to the query's own."""
    if how.cap is not None:
        scores = (q @ k.mT * ((how.scale or q.shape[3] ** -0.5) / how.cap)).tanh() * how.cap
        scores = scores if seen is None else scores.masked_fill(~seen, -torch.inf)
        return drop(scores.float().softmax(-1).to(v.dtype), how.dropout) @ v
    mask = seen
    if how.bias is not None:
        mask = how.bias[None, :, : q.shape[2], : k.shape[2]].to(q.dtype)
        mask = mask if seen is None else mask.masked_fill(~seen, -torch.inf)
    return scaled_dot_product_attention(
        q, k, v, mask, how.dropout, is_causal=how.causal and mask is None, scale=how.scale
    )


def _band(query: Tensor, key: Tensor, how: Attention) -> Tensor | None:
    """Return the keys that each query sees, unless torch's kernel can tell by itself."""
    length = key.shape[2]
    reach = length if how.window is None else how.window
    if length <= reach + 1 and not (how.causal and (how.cap is not None or how.bias is not None)):
        return None
    everything = torch.ones(query.shape[2], length, dtype=torch.bool, device=key.device)
    return everything.triu(-reach).tril(0 if how.causal else reach)
