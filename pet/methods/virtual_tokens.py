"""The base classes of the methods that put trained tokens before each row."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from pydantic import PositiveInt

from pet.errors import UserError
from pet.methods.method import Method, Parameters, PeftAdapter, Size, Tensors, count

if TYPE_CHECKING:
    from torch import Tensor
    from torch.nn import Module

    from pet.models.model import Model

_MOST_TOKENS = 100


@dataclass
class VirtualTokens(Method):
    tokens: PositiveInt

    knob = "tokens"
    has_peft_adapter = True
    starts_as_pretrained = False

    @abstractmethod
    def build_encoder(self, model: Model) -> Module:
        """Build peft's module that maps the indices of the virtual tokens to their vectors."""

    def attach(self, model: Model) -> None:
        if model.network.config.is_encoder_decoder and model.head_parameters():
            raise UserError(
                f"peft={self.name} does not run on an encoder-decoder with a head. Try peft=lora."
            )
        limit, room = model.architecture.max_length, self._room(model)
        if limit is not None and room is not None and self.tokens > room:
            excess = self.tokens - room
            raise UserError(
                f"peft.tokens={self.tokens} and data.max_length={model.max_length} need {limit + excess} "
                f"positions, and this model has {limit}. Lower one of them by {excess}."
            )
        self._encoder = model.architecture.base.virtual_tokens = self.build_encoder(model).float()

    def parameters(self, model: Model) -> Parameters:
        return model.parameters_of([self._encoder])

    def vectors(self) -> Tensor:
        """Return the virtual tokens' vectors as [tokens, size]."""
        import torch

        device = next(self._encoder.parameters()).device
        # This runs in fp32 under any precision, so that what is shipped is what was tested.
        with torch.autocast(device.type, enabled=False):
            return self._encoder(torch.arange(self.tokens, device=device)[None])[0]

    def ceiling(self, model: Model) -> int:
        room = self._room(model)
        return _MOST_TOKENS if room is None else min(_MOST_TOKENS, room)

    def positions(self, model: Model) -> int:
        return self.tokens + self.further_positions(model)

    def further_positions(self, model: Model) -> int:
        """Count the positions that the method takes besides those of the virtual tokens."""
        return 0

    def _room(self, model: Model) -> int | None:
        limit = model.architecture.max_length
        return None if limit is None else limit - model.max_length - self.further_positions(model)


@dataclass
class SoftPrompt(VirtualTokens):
    """These virtual tokens enter as word embeddings. `pet.models.prompts` lays them out."""

    def attach(self, model: Model) -> None:
        super().attach(model)
        model.passes.prompt, model.passes.prompt_length = self.vectors, self.positions(model)

    def further_positions(self, model: Model) -> int:
        return int(model.passes.start_token is not None)

    def sizes(self, model: Model) -> dict[str, Any]:
        """Return the prompt's sizes, under the names that peft's configs use."""
        width = model.network.get_input_embeddings().embedding_dim
        return {"num_virtual_tokens": self.tokens, "token_dim": width, "num_transformer_submodules": 1}

    def size(self, model: Model) -> Size:
        trainable = count(self.parameters(model))
        return Size(trainable, trainable, self.tokens * self.sizes(model)["token_dim"])

    def delta(self, model: Model) -> Tensors:
        return {"prompt": self.vectors()}

    def peft_adapter(self, model: Model) -> PeftAdapter:
        import torch
        from peft import PromptTuningConfig

        prompt = self.vectors()
        if (token := model.passes.start_token) is not None:
            start = model.network.get_input_embeddings()(torch.tensor([token], device=prompt.device))
            prompt = torch.cat([start, prompt])
        config = PromptTuningConfig(**self.sizes(model))
        config.num_virtual_tokens = len(prompt)
        # A prompt needs neither, but peft insists, and can't find them in every model's config.
        config.num_layers, config.num_attention_heads, _ = model.architecture.key_shape
        return PeftAdapter(config, {"prompt_embeddings": prompt})
