"""Gemma 2 and the text models of Gemma 3, which are like Llama with a norm on both sides of each sublayer."""

from typing import Any

from torch import Tensor

from pet.data.layout import Layout
from pet.models.architectures.llama import Llama, rotation
from pet.models.architectures.packed_stack import Projections, for_matmuls
from pet.models.attention import Attention


class Gemma(Llama):
    is_gated = False

    def complete(self, layer: Any, context: Tensor, hidden: Tensor) -> Tensor:
        hidden = hidden + layer.post_attention_layernorm(layer.self_attn.o_proj(context))
        update = layer.mlp(for_matmuls(layer.pre_feedforward_layernorm(hidden)))
        return hidden + layer.post_feedforward_layernorm(update)

    def word_logits(self, hidden: Tensor) -> Tensor:
        logits, cap = self.output_layer(hidden), self.network.config.final_logit_softcapping
        return logits if cap is None else (logits / cap).tanh() * cap


class Gemma2(Gemma):
    def attention(self, layer: Any, terms: Any) -> Attention:
        return super().attention(layer, terms)._replace(cap=layer.self_attn.attn_logit_softcapping)


class Gemma3(Gemma):
    """Its layers with a window rotate at other frequencies than the rest."""

    def position_terms(self, hidden: Tensor, layout: Layout) -> Any:
        kinds, positions = {*self.network.config.layer_types}, layout.positions[None]
        return {kind: rotation(*self.base.rotary_emb(hidden, positions, kind)) for kind in kinds}

    def project(self, layer: Any, hidden: Tensor, terms: Any, asking: Tensor | None) -> Projections:
        return super().project(layer, hidden, terms[layer.self_attn.layer_type], asking)
