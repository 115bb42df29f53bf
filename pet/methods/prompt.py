"""Prompt tuning: a few trained vectors stand before each row, where word embeddings would.

They start as the embeddings of random words.
Lester et al. 2021, "The Power of Scale for Parameter-Efficient Prompt Tuning". The layer is peft's.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from pet.methods.method import Tensors, copy_into
from pet.methods.virtual_tokens import SoftPrompt

if TYPE_CHECKING:
    from torch.nn import Module

    from pet.models.model import Model


@dataclass
class Prompt(SoftPrompt):
    def build_encoder(self, model: Model) -> Module:
        from peft import PromptEmbedding, PromptTuningConfig

        config = PromptTuningConfig(prompt_tuning_init="SAMPLE_VOCAB", **self.sizes(model))
        words = model.network.get_input_embeddings()
        encoder = PromptEmbedding(config, words)
        model.train_like_rows_of(words.weight, encoder.embedding.weight)
        return encoder

    def load_delta(self, model: Model, delta: Tensors) -> None:
        copy_into({"prompt": self._encoder.get_parameter("embedding.weight")}, delta)
