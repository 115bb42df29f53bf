"""P-tuning: a soft prompt that a small trained network computes. Only the prompt is shipped.

Liu et al. 2021, "GPT Understands, Too". The encoder is peft's.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from pydantic import PositiveInt

from pet.methods.method import copy_into
from pet.methods.virtual_tokens import SoftPrompt

if TYPE_CHECKING:
    from torch import Tensor
    from torch.nn import Module

    from pet.models.model import Model


@dataclass
class PTuning(SoftPrompt):
    encoder: Literal["mlp", "lstm"]
    encoder_width: PositiveInt

    def build_encoder(self, model: Model) -> Module:
        from peft import PromptEncoder, PromptEncoderConfig

        return PromptEncoder(
            PromptEncoderConfig(
                encoder_reparameterization_type=self.encoder.upper(),
                encoder_hidden_size=self.encoder_width,
                **self.sizes(model),
            )
        )

    def load_delta(self, model: Model, delta: Mapping[str, Tensor]) -> None:
        """The encoder was not shipped. A new one trains a change to the saved prompt, starting from none."""
        start = self.vectors().detach()
        saved = start.clone()
        copy_into({"prompt": saved}, delta)
        self._encoder.register_buffer("start", start)
        self._encoder.register_buffer("saved", saved)
        self._encoder.register_forward_hook(lambda encoder, _, now: encoder.saved + (now - encoder.start))
