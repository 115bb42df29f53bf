"""Further keys and values in every attention layer, through transformers' own forward pass."""

from collections.abc import Callable, Iterator
from inspect import signature
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad
from transformers import AttentionInterface, AttentionMaskInterface, DynamicCache, EncoderDecoderCache
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from pet.errors import UserError
from pet.models.architectures import Encoder
from pet.models.model import Model

_ATTENTION = "pet_prefix"


def add_prefix(model: Model, prefix: Callable[[], Tensor], tokens: int) -> None:
    """Add the keys and values that `prefix` gives as [tokens, layers, 2, heads, head size].

    Where the model has a cache, the prefix enters as the cache of earlier tokens, as in peft, and the text's
    positions follow it. So in an encoder-decoder, it is in the decoder's attention to itself. Other encoders
    get it in their attention function, and keep their positions.
    """
    network, architecture = model.network, model.architecture
    stack = architecture.decoder or architecture.base
    accepted = signature(stack.forward).parameters
    name = next((name for name in ("cache", "past_key_values") if name in accepted), None)
    if name is None:
        if not (isinstance(architecture, Encoder) and network.is_backend_compatible()):
            raise UserError(
                f"A prefix needs a cache of keys and values, which {network.config.model_type} lacks. "
                "Try peft=prompt."
            )
        AttentionInterface.register(_ATTENTION, _attend_with_prefix)
        AttentionMaskInterface.register(_ATTENTION, sdpa_mask)
        network.set_attn_implementation(_ATTENTION)

    def layers(rows: int) -> list[Any]:
        """Return a key and a value of [rows, heads, tokens, head size] for each layer."""
        by_layer = prefix().permute(1, 2, 3, 0, 4)[:, :, None]
        return [layer.expand(-1, rows, -1, -1, -1).unbind() for layer in by_layer]

    def extend(_: Any, args: Any, inputs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        given = (*args[:1], inputs.get("input_ids"), inputs.get("inputs_embeds"))
        rows = next(each for each in given if each is not None).shape[0]  # A trace would fix a `len`.
        if name is None:
            return args, inputs | {"prefixes": iter(layers(rows))}
        # In generation, the cache comes back with each token, and has the prefix from the first.
        if (cache := inputs.get(name)) is None:
            cache = DynamicCache()
            cache = EncoderDecoderCache(cache, DynamicCache()) if network.config.is_encoder_decoder else cache
        own = getattr(cache, "self_attention_cache", cache)
        for number, (key, value) in enumerate([] if own.get_seq_length() else layers(rows)):
            own.update(key, value, number)
        inputs = inputs | {name: cache}
        if inputs.get("attention_mask") is not None:
            inputs["attention_mask"] = pad(inputs["attention_mask"], (tokens, 0), value=1)
        if inputs.get("position_ids") is not None:
            inputs["position_ids"] = inputs["position_ids"] + tokens
        return args, inputs

    stack.register_forward_pre_hook(extend, with_kwargs=True)
    model.passes.prefix_length = tokens
    model.passes.padded_because = "a prefix goes through transformers' own attention"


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
