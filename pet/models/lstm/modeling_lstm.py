"""A bidirectional LSTM encoder, and an LSTM decoder with global attention (Luong et al. 2015).

An export gets a copy of this file, so it imports nothing from pet.
"""

from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from transformers import GenerationMixin, PreTrainedConfig, PreTrainedModel
from transformers.modeling_outputs import BaseModelOutput, Seq2SeqLMOutput

State = tuple[Tensor, Tensor]


class LstmConfig(PreTrainedConfig):
    model_type = "pet_lstm"

    vocab_size: int = 8000
    hidden_size: int = 256
    num_hidden_layers: int = 1
    dropout: float = 0.2
    is_encoder_decoder: bool = True
    tie_word_embeddings: bool = True
    bos_token_id: int | None = 0
    pad_token_id: int | None = 1
    eos_token_id: int | None = 2
    decoder_start_token_id: int | None = 2


def _lstm(config: LstmConfig, outputs: int) -> nn.LSTM:
    between = config.dropout if config.num_hidden_layers > 1 else 0.0
    return nn.LSTM(config.hidden_size, outputs, config.num_hidden_layers, batch_first=True, dropout=between)


class _Stack(nn.Module):
    def __init__(self, config: LstmConfig) -> None:
        super().__init__()
        self.words = nn.Embedding(config.vocab_size, config.hidden_size)
        self.dropout = nn.Dropout(config.dropout)

    def get_input_embeddings(self) -> nn.Embedding:
        return self.words

    def embed(self, ids: Tensor) -> Tensor:
        """Scale the embeddings to about unit size. They are small, because they give the logits too."""
        return self.dropout(self.words(ids) * self.words.embedding_dim**0.5)


class LstmEncoder(_Stack):
    main_input_name = "input_ids"

    def __init__(self, config: LstmConfig) -> None:
        super().__init__(config)
        half = config.hidden_size // 2
        self.rightward, self.leftward = _lstm(config, half), _lstm(config, config.hidden_size - half)

    def forward(self, input_ids: Tensor, attention_mask: Tensor | None = None, **_: Any) -> BaseModelOutput:
        """Reverse each row within its own length, so that its padding comes last in both directions."""
        lengths = (torch.ones_like(input_ids) if attention_mask is None else attention_mask).sum(1)
        places = torch.arange(input_ids.shape[1], device=input_ids.device)
        flipped = ((lengths[:, None] - 1 - places) % len(places))[..., None]
        words = self.embed(input_ids)
        leftward = self.leftward(words.take_along_dim(flipped, 1))[0].take_along_dim(flipped, 1)
        return BaseModelOutput(last_hidden_state=torch.cat([self.rightward(words)[0], leftward], dim=-1))


class LstmDecoder(_Stack):
    def __init__(self, config: LstmConfig) -> None:
        super().__init__(config)
        width = config.hidden_size
        self.lstm = _lstm(config, width)
        self.bridge = nn.Linear(width, config.num_hidden_layers * width)
        self.query, self.mix = nn.Linear(width, width, bias=False), nn.Linear(2 * width, width)

    def start(self, source: Tensor, mask: Tensor) -> State:
        """Compute the first state from the mean of the source's."""
        mean = (source * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
        hidden = self.bridge(mean).tanh().unflatten(1, (self.lstm.num_layers, -1)).transpose(0, 1)
        return hidden.contiguous(), hidden.new_zeros(hidden.shape)

    def forward(self, ids: Tensor, state: State, source: Tensor, mask: Tensor) -> tuple[Tensor, State]:
        hidden, state = self.lstm(self.embed(ids), state)
        scores = (self.query(hidden) @ source.mT).masked_fill(mask[:, None] == 0, -torch.inf)
        mixed = self.mix(torch.cat([scores.softmax(-1) @ source, hidden], dim=-1))
        return self.dropout(mixed.tanh()), state


class LstmForConditionalGeneration(PreTrainedModel, GenerationMixin):
    config_class = LstmConfig
    _tied_weights_keys: ClassVar[dict[str, str]] = {  # type: ignore[misc]
        "decoder.words.weight": "encoder.words.weight",
        "lm_head.weight": "encoder.words.weight",
    }

    def __init__(self, config: LstmConfig) -> None:
        super().__init__(config)
        self.encoder, self.decoder = LstmEncoder(config), LstmDecoder(config)
        self.lm_head = nn.Linear(config.hidden_size, config.vocab_size)
        self.post_init()

    def _init_weights(self, module: nn.Module) -> None:
        if isinstance(module, nn.Embedding):
            nn.init.normal_(module.weight, std=module.embedding_dim**-0.5)
        elif isinstance(module, nn.Linear) and module is self.lm_head:
            nn.init.zeros_(module.bias)
        elif isinstance(module, nn.Linear | nn.LSTM):
            module.reset_parameters()

    def get_input_embeddings(self) -> nn.Embedding:
        return self.encoder.words

    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        decoder_input_ids: Tensor | None = None,
        encoder_outputs: Any = None,
        **others: Any,
    ) -> Seq2SeqLMOutput:
        source = (encoder_outputs or self.encoder(input_ids, attention_mask))[0]
        mask = torch.ones_like(source[..., 0]) if attention_mask is None else attention_mask
        # The cache holds the states as one layer's keys and values, so that beam search can reorder them.
        given = others.get("cache", others.get("past_key_values"))  # transformers has had both names.
        cache: Any = getattr(given, "self_attention_cache", given)
        if cache is not None and cache.get_seq_length():
            hidden, cell = (
                part[:, :, -1].transpose(0, 1) for part in (cache.layers[0].keys, cache.layers[0].values)
            )
            state = hidden.contiguous(), cell.contiguous()
        else:
            state = self.decoder.start(source, mask)
        outputs, state = self.decoder(decoder_input_ids, state, source, mask)
        if cache is not None:
            cache.update(
                *(part.transpose(0, 1)[:, :, None].expand(-1, -1, outputs.shape[1], -1) for part in state), 0
            )
        return Seq2SeqLMOutput(logits=self.lm_head(outputs))
