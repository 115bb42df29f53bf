"""Mean pooling in a transformers classifier that reads only the first token.

One more block does the averaging. Its queries and keys are zero, so it attends to all tokens alike. Its
output is so large that the residual stream is lost beside the mean, and its norm is that of `LinearHead`.
The classifier's activation then gets inputs at which it is linear.
"""

from copy import deepcopy
from typing import Any

import torch
from torch import nn

from pet.methods import Method
from pet.models.architectures import Packable, describe
from pet.models.model import Model

_GAIN = 2.0**13  # The mean outweighs the first token by this factor, which fp16 can still hold.
_WITHIN_TANH = 2.0**-8


def can_add_block(model: Model, method: Method) -> bool:
    """Say whether an adapter can bring the block along. peft adds blocks only for a LoRA on BERT."""
    adapter, is_bert = method.peft_adapter(model), model.network.config.model_type == "bert"
    is_lora = adapter is not None and adapter.config.peft_type == "LORA"
    return is_lora and is_bert and model.passes.pooling == "mean"


@torch.no_grad()
def add_averaging_block(model: Model) -> str:
    """Turn a model with a `LinearHead` into one of its transformers class. Return the new block's name."""
    network, architecture = model.network, model.architecture
    [linear] = model.head_layers().values()
    with torch.device("meta"):
        fresh = describe(type(network)(deepcopy(network.config)))
    assert isinstance(architecture, Packable)
    assert isinstance(fresh, Packable)
    del network.heads, network.forward
    for name in fresh.head_modules:
        parent, _, leaf = name.rpartition(".")
        setattr(network.get_submodule(parent), leaf, fresh.network.get_submodule(name).to_empty(device="cpu"))
    blocks: Any = architecture.blocks
    blocks.append(block := fresh.blocks[-1].to_empty(device="cpu"))
    network.config.num_hidden_layers += 1

    identity = torch.eye(linear.in_features)
    for module in block.modules():
        if isinstance(module, nn.Linear | nn.LayerNorm):
            module.weight.fill_(isinstance(module, nn.LayerNorm))
            module.bias.zero_()
    for role, gain in {"value": 1.0, "attention_output": _GAIN}.items():
        name = model.layers_with_role(role)[-1]
        fresh.network.get_submodule(name).weight.copy_(gain * identity)

    # No entry of a normalised vector is below minus the root of its width.
    gain, shift = (1.0, len(identity) ** 0.5 + 4) if architecture.rectifies_head else (_WITHIN_TANH, 0.0)
    inner, last = model.head_layers().values()
    inner.weight.copy_(gain * identity)
    inner.bias.fill_(shift)
    last.weight.copy_(linear.weight / gain)
    last.bias.copy_(linear.bias - shift * linear.weight.sum(1))
    return next(name for name, module in network.named_modules() if module is block)
