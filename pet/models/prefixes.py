"""Further keys and values in every attention layer, through transformers' own forward pass."""

from collections.abc import Callable, Iterator
from inspect import signature
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad
from transformers import AttentionInterface, AttentionMaskInterface, DynamicCache
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from pet.errors import UserError
from pet.models.architectures import Encoder
from pet.models.model import Model

_ATTENTION = "pet_prefix"


def add_prefix(model: Model, prefix: Callable[[], Tensor]) -> None:
    """`prefix` gives [tokens, layers, key and value, heads, head size].

    Where the model has a cache, the prefix enters as the cache of earlier tokens, as in peft, and the text's
    positions follow it. Other encoders get it in their attention function, and keep their positions.
    """
    network, accepted = model.network, signature(model.architecture.base.forward).parameters
    cache = next((name for name in ("cache", "past_key_values") if name in accepted), None)
    if cache is None:
        if not isinstance(model.architecture, Encoder):
            raise UserError(
                f"A prefix needs a cache of keys and values, which {network.config.model_type} lacks. "
                "Try peft=prompt."
            )
        AttentionInterface.register(_ATTENTION, _attend_with_prefix)
        AttentionMaskInterface.register(_ATTENTION, sdpa_mask)
        network.set_attn_implementation(_ATTENTION)

    def extend(_: Any, args: Any, inputs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        mask, vectors = inputs["attention_mask"], prefix()
        # For each layer, a key and a value of [rows, heads, tokens, head size].
        layers = [
            layer.expand(-1, len(mask), -1, -1, -1).unbind()
            for layer in vectors.permute(1, 2, 3, 0, 4)[:, :, None]
        ]
        if cache is None:
            return args, inputs | {"prefixes": iter(layers)}
        return args, inputs | {
            cache: DynamicCache(layers),
            "attention_mask": pad(mask, (len(vectors), 0), value=1),
        }

    network.register_forward_pre_hook(extend, with_kwargs=True)
    model.padded_because = "a prefix goes through transformers' own attention"


def _attend_with_prefix(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    prefixes: Iterator[tuple[Tensor, Tensor]],
    **kwargs: Any,
) -> Any:
    keys, values = next(prefixes)
    key, value = torch.cat([keys.to(key), key], dim=2), torch.cat([values.to(value), value], dim=2)
    mask = None if mask is None else pad(mask, (keys.shape[2], 0), value=True)
    kwargs["is_causal"] = False
    return sdpa_attention_forward(module, query, key, value, mask, **kwargs)
