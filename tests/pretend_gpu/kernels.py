"""The kernels that only CUDA has, written from their definitions, with the checks that the real ones make."""

from itertools import pairwise

import torch

from tests.pretend_gpu.driver import CARD

aten = torch.ops.aten


def _suits_flash(heads):
    size = heads.shape[-1]
    return CARD.capability >= (8, 0) and heads.element_size() == 2 and size % 8 == 0 and size <= 256


def _rows(
    query, key, bounds, dropout, causal, seed, scale=None, window_size_left=None, window_size_right=None
):
    """Yields each row's queries and keys as slices, its attention weights, and the factors of its dropout."""
    generator = torch.Generator().manual_seed(int(seed))
    for queries, keys in zip(*(pairwise(each.tolist()) for each in bounds), strict=True):
        queries, keys = slice(*queries), slice(*keys)
        scores = torch.einsum("qhd,khd->hqk", query[queries], key[keys]) * (scale or query.shape[2] ** -0.5)
        _, height, width = scores.shape
        # The kernel lines a row's last query up with its last key.
        ahead = torch.arange(width) - torch.arange(width - height, width)[:, None]
        left = width if window_size_left in (None, -1) else window_size_left
        right = 0 if causal else width if window_size_right in (None, -1) else window_size_right
        weights = scores.masked_fill((ahead < -left) | (ahead > right), -torch.inf).softmax(-1)
        yield (
            queries,
            keys,
            weights,
            (torch.rand(scores.shape, generator=generator) >= dropout) / (1 - dropout),
        )


def _wide(query, key, value):
    group = query.shape[1] // key.shape[1]
    return query.float(), *(heads.float().repeat_interleave(group, 1) for heads in (key, value))


def flash_forward(query, key, value, query_bounds, key_bounds, most_q, most_k, dropout, causal, _, **options):
    assert query.dtype == key.dtype == value.dtype
    assert all(
        _suits_flash(heads) and heads.dim() == 3 and heads.stride(2) == 1 for heads in (query, key, value)
    )
    for heads, bounds, most in ((query, query_bounds, most_q), (key, key_bounds, most_k)):
        assert (bounds.dtype, bounds[0], bounds[-1]) == (torch.int32, 0, len(heads))
        assert bounds.diff().max() <= most
    seed, out = torch.randint(2**62, [1]) if dropout else torch.zeros(1), query.new_empty(query.shape)
    q, k, v = _wide(query, key, value)
    for queries, keys, weights, kept in _rows(
        q, k, (query_bounds, key_bounds), dropout, causal, seed, **options
    ):
        out[queries] = torch.einsum("hqk,khd->qhd", weights * kept, v[keys])
    return out, q.new_empty(q.shape[1], len(q)), seed, q.new_empty(0), q.new_empty(0)


def flash_backward(grad, query, key, value, _out, _sums, *others, **options):
    query_bounds, key_bounds, _, _, dropout, causal, seed, _ = others
    q, k, v = _wide(query, key, value)
    for_q, for_k, for_v, grad = *map(torch.empty_like, (q, k, v)), grad.float()
    scale = options.get("scale") or q.shape[2] ** -0.5
    for queries, keys, weights, kept in _rows(
        q, k, (query_bounds, key_bounds), dropout, causal, seed, **options
    ):
        for_v[keys] = torch.einsum("hqk,qhd->khd", weights * kept, grad[queries])
        for_weights = torch.einsum("qhd,khd->hqk", grad[queries], v[keys]) * kept
        for_scores = scale * weights * (for_weights - (weights * for_weights).sum(-1, keepdim=True))
        for_q[queries] = torch.einsum("hqk,khd->qhd", for_scores, k[keys])
        for_k[keys] = torch.einsum("hqk,qhd->khd", for_scores, q[queries])
    for_k, for_v = (each.unflatten(1, (key.shape[1], -1)).sum(2) for each in (for_k, for_v))
    return tuple(each.to(query.dtype) for each in (for_q, for_k, for_v))


def efficient_forward(query, key, value, bias, _, dropout=0.0, causal=False, scale=None):
    seed = torch.randint(2**62, ()) if dropout else torch.zeros(())
    weights, kept = _weights(query, key, bias, dropout, causal, scale, seed)
    out = ((weights * kept) @ value.float()).to(query.dtype)
    # The real kernel's output has the heads of a token next to each other.
    return (
        out.transpose(1, 2).contiguous().transpose(1, 2),
        weights.new_empty(out.shape[:3]),
        seed,
        seed.clone(),
    )


def efficient_backward(
    grad, query, key, value, bias, _out, _sums, seed, _, dropout, wanted, causal=False, scale=None
):
    weights, kept = _weights(query, key, bias, dropout, causal, scale, seed)
    for_weights = grad.float() @ value.float().mT * kept
    for_scores = weights * (for_weights - (weights * for_weights).sum(-1, keepdim=True))
    scaled = for_scores * (scale or query.shape[3] ** -0.5)
    found = scaled @ key.float(), scaled.mT @ query.float(), (weights * kept).mT @ grad.float(), for_scores
    return tuple(each.to(query.dtype) if asked else None for each, asked in zip(found, wanted, strict=True))


def _weights(query, key, bias, dropout, causal, scale, seed):
    scores = query.float() @ key.float().mT * (scale or query.shape[3] ** -0.5) + (
        0 if bias is None else bias
    )
    if causal:
        scores = scores.masked_fill(torch.ones(scores.shape[2:], dtype=torch.bool).triu(1), -torch.inf)
    kept = torch.rand(scores.shape, generator=torch.Generator().manual_seed(int(seed))) >= dropout
    return scores.softmax(-1).nan_to_num(), kept / (1 - dropout)


def scaled_dot_product_attention(
    plain, query, key, value, attn_mask=None, dropout_p=0.0, is_causal=False, *, scale=None, enable_gqa=False
):
    """One fused operation each way, as on a card. This build would take the twenty of the plain formula."""
    if not query.is_cuda or enable_gqa:
        return plain(query, key, value, attn_mask, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa)
    dtype = torch.get_autocast_dtype("cuda") if torch.is_autocast_enabled("cuda") else query.dtype
    if attn_mask is not None:
        attn_mask = torch.where(attn_mask, 0.0, -torch.inf) if attn_mask.dtype == torch.bool else attn_mask
        attn_mask = attn_mask.to(dtype).expand(*query.shape[:3], key.shape[2])
    inputs = (heads.to(dtype) for heads in (query, key, value))
    return aten._scaled_dot_product_efficient_attention(
        *inputs, attn_mask, True, dropout_p, is_causal, scale=scale
    )[0]


KERNELS = {
    aten._flash_attention_forward.default: flash_forward,
    aten._flash_attention_backward.default: flash_backward,
    aten._scaled_dot_product_efficient_attention.default: efficient_forward,
    aten._scaled_dot_product_efficient_attention_backward.default: efficient_backward,
}
