"""torch's flash attention for rows of varying length, on CUDA.

Its public wrapper, `torch.nn.attention.varlen`, has no dropout, so this calls the operator behind that.
"""

from functools import cache

import torch
from torch import Tensor

from pet.data.layout import Layout

# Beyond this, only the largest size works on every card, and only without dropout.
_LARGEST_USUAL_HEAD, _LARGEST_HEAD = 192, 256


def applies(device: torch.device, dtype: torch.dtype, head_size: int, dropout: float) -> bool:
    suits_heads = head_size <= _LARGEST_USUAL_HEAD or (head_size == _LARGEST_HEAD and not dropout)
    suits = device.type == "cuda" and dtype.itemsize == 2 and head_size % 8 == 0 and suits_heads
    return suits and _card_has_it(device) and torch.backends.cuda.flash_sdp_enabled()


@cache
def _card_has_it(device: torch.device) -> bool:
    is_built = torch.backends.cuda.is_flash_attention_available() and not torch.version.hip
    return is_built and torch.cuda.get_device_capability(device)[0] >= 8


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    rows: tuple[Layout, Layout],
    dropout: float,
    window: int | None,
    causal: bool,
    scale: float | None,
) -> Tensor:
    """Attend with the layouts of the queries and the keys, which a window or `causal` needs to be equal."""
    queries, keys = rows
    return torch.ops.aten._flash_attention_forward(
        query,
        key,
        value,
        queries.bounds,
        keys.bounds,
        max(2, *queries.lengths),  # With 1, it would take a path that is meant for decoding.
        max(keys.lengths),
        dropout,
        causal,
        False,
        scale=scale,
        window_size_left=window,
        window_size_right=0 if causal and window is not None else window,
    )[0]
