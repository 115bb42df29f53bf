"""pet's own LSTM encoder-decoder. Importing this makes it known to transformers' auto classes."""

import torch
from torch import Tensor
from transformers import AutoConfig, AutoModelForSeq2SeqLM

from pet.models.architectures.base import Architecture
from pet.models.lstm.modeling_lstm import LstmConfig, LstmForConditionalGeneration

AutoConfig.register(LstmConfig.model_type, LstmConfig)
AutoModelForSeq2SeqLM.register(LstmConfig, LstmForConditionalGeneration)
# With these, saving the model also saves its code.
LstmConfig.register_for_auto_class()
LstmForConditionalGeneration.register_for_auto_class("AutoModelForSeq2SeqLM")


class Lstm(Architecture):
    is_recurrent = True

    @property
    def key_shape(self) -> tuple[int, int, int]:
        return 1, 1, self.network.config.hidden_size

    @torch.no_grad()
    def with_own_choices(self, ids: Tensor, is_forced: Tensor, source: Tensor, mask: Tensor) -> Tensor:
        ids, state = ids.clone(), self.decoder.start(source, mask)
        for place in range(1, ids.shape[1]):
            output, state = self.decoder(ids[:, place - 1 : place], state, source, mask)
            choices = self.output_layer(output[:, 0]).argmax(-1)
            ids[:, place] = torch.where(is_forced[:, place], ids[:, place], choices)
        return ids
