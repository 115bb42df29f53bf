"""Attention over rows laid end to end, which keeps each row to itself."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from pet.models.fast import fused
from pet.models.layout import Layout


def attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    queries: Layout,
    keys: Layout,
    dropout: float,
    window: int | None,
    causal: bool = False,
) -> Tensor:
    """Attention within each row, from [tokens, heads, head size] to [query tokens, hidden].

    A row's queries are its first positions, which may be fewer than its keys. With `window`, a query sees
    only the keys at most that far away, and if `causal` none that come after it.
    """
    if (group := query.shape[1] // key.shape[1]) > 1:
        key, value = (heads[:, :, None].expand(-1, -1, group, -1).flatten(1, 2) for heads in (key, value))
    # Under autocast, rotary positions leave the queries and keys wider than the values.
    arguments = query.to(value.dtype), key.to(value.dtype), value, queries, keys, dropout, window
    if causal or (context := fused.attention(*arguments)) is None:
        # A loop over rows costs a CPU little, but leaves a GPU waiting for launches.
        context = (attend_row_by_row if query.is_cpu else attend_at_once)(*arguments, causal)
    return context.flatten(1)


def attend_row_by_row(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    queries: Layout,
    keys: Layout,
    dropout: float,
    window: int | None,
    causal: bool = False,
) -> Tensor:
    def rows(flat: Tensor, layout: Layout) -> Sequence[Tensor]:
        return flat.transpose(0, 1)[None].split(layout.lengths, dim=2)  # each [1, heads, length, head size]

    outputs = [
        _attention(q, k, v, _band(q, k, window, causal), dropout, causal)[0].transpose(0, 1)
        for q, k, v in zip(rows(query, queries), rows(key, keys), rows(value, keys), strict=True)
    ]
    return torch.cat(outputs)


def attend_at_once(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    queries: Layout,
    keys: Layout,
    dropout: float,
    window: int | None,
    causal: bool = False,
) -> Tensor:
    """Pads for this one call. Unlike the variable-length kernels, it has dropout and takes any precision."""
    q, k, v = (rows.transpose(1, 2) for rows in (queries.pad(query), keys.pad(key), keys.pad(value)))
    band = _band(q, k, window, causal)
    if causal:  # The padding comes last, where no real query looks.
        return queries.unpad(_attention(q, k, v, band, dropout, causal).transpose(1, 2))
    mask = keys.mask[:, None, None, :]
    if band is not None:
        # A padding query beyond the window of every real key would have nothing to attend to.
        mask = mask & (band | ~queries.mask[:, None, :, None])
    return queries.unpad(scaled_dot_product_attention(q, k, v, mask, dropout).transpose(1, 2))


def _attention(q: Tensor, k: Tensor, v: Tensor, band: Tensor | None, dropout: float, causal: bool) -> Tensor:
    return scaled_dot_product_attention(q, k, v, band, dropout, is_causal=causal and band is None)


def _band(query: Tensor, key: Tensor, window: int | None, causal: bool) -> Tensor | None:
    if window is None or key.shape[2] <= window + 1:
        return None
    everything = torch.ones(query.shape[2], key.shape[2], dtype=torch.bool, device=key.device)
    return everything.triu(-window).tril(0 if causal else window)
