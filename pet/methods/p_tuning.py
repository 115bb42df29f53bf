"""P-tuning: a soft prompt that a small trained network computes. Only the prompt is shipped.

Liu et al. 2021, "GPT Understands, Too". The encoder is peft's.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from pydantic import PositiveInt

from pet.methods.method import Tensors, copy_into
from pet.methods.virtual_tokens import SoftPrompt

if TYPE_CHECKING:
    from torch.nn import Module

    from pet.models.model import Model


@dataclass
class PTuning(SoftPrompt):
    encoder: Literal["mlp", "lstm"]
    encoder_width: PositiveInt

    def build_encoder(self, model: Model) -> Module:
        from peft import PromptEncoder, PromptEncoderConfig

        sizes: dict[str, Any] = self.sizes(model) | {"encoder_hidden_size": self.encoder_width}
        config = PromptEncoderConfig(encoder_reparameterization_type=self.encoder.upper(), **sizes)
        return PromptEncoder(config)

    def load_delta(self, model: Model, delta: Tensors) -> None:
        """Start from the saved prompt. Its encoder was not shipped, so a new one trains a change to it."""
        start = self.vectors().detach()
        saved = start.clone()
        copy_into({"prompt": saved}, delta)
        self._encoder.register_buffer("start", start)
        self._encoder.register_buffer("saved", saved)
        self._encoder.register_forward_hook(lambda encoder, _, now: encoder.saved + (now - encoder.start))
