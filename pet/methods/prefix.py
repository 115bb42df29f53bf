"""Prefix tuning: in every layer, attention also sees the trained keys and values of a few virtual tokens.

Li and Liang 2021, "Prefix-Tuning: Optimizing Continuous Prompts for Generation". The layer is peft's.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from pet.methods.method import PeftAdapter, Tensors
from pet.methods.virtual_tokens import VirtualTokens

if TYPE_CHECKING:
    from peft import PrefixTuningConfig
    from torch.nn import Module

    from pet.models.model import Model

# peft's 1.0 lets the prefix drown the text, and zeros would keep all of its tokens alike.
_INITIAL_STD = 0.02


@dataclass
class Prefix(VirtualTokens):
    runs_in_stages = False  # Its keys and values reach the layers through the cache, past any stage boundary.

    def build_encoder(self, model: Model) -> Module:
        import torch
        from peft import PrefixEncoder

        encoder = PrefixEncoder(self._peft_config(model))
        torch.nn.init.normal_(encoder.embedding.weight, std=_INITIAL_STD)
        return encoder

    def attach(self, model: Model) -> None:
        from pet.models.prefixes import add_prefix

        super().attach(model)
        layers, heads, size = model.architecture.key_shape
        add_prefix(model, lambda: self.vectors().view(self.tokens, layers, 2, heads, size), self.tokens)

    def delta(self, model: Model) -> Tensors:
        return {"prefix": self._encoder.get_parameter("embedding.weight")}

    def peft_adapter(self, model: Model) -> PeftAdapter:
        config, vectors = self._peft_config(model), self.vectors()
        if model.network.config.is_encoder_decoder:
            # There, peft gives its layer n the keys and values that it has stored for the layer 2n.
            layers = model.architecture.key_shape[0]
            vectors = vectors.view(self.tokens, layers, -1).repeat_interleave(2, dim=1).flatten(1)
            config.num_transformer_submodules, config.num_layers = 2, 2 * layers
        return PeftAdapter(config, {"prompt_embeddings": vectors})

    def _peft_config(self, model: Model) -> PrefixTuningConfig:
        from peft import PrefixTuningConfig

        layers, heads, size = model.architecture.key_shape
        shape: dict[str, Any] = {
            "num_layers": layers,
            "num_attention_heads": heads,
            "token_dim": heads * size,
        }
        return PrefixTuningConfig(num_virtual_tokens=self.tokens, num_transformer_submodules=1, **shape)
