"""One description per architecture. Nothing outside this package names one."""

from typing import Any

from pet.models.architectures.bart import Bart
from pet.models.architectures.base import Architecture, Decoder, Encoder, Packable, Stack
from pet.models.architectures.bert import Bert, Electra, Roberta
from pet.models.architectures.distilbert import DistilBert
from pet.models.architectures.gemma import Gemma2, Gemma3
from pet.models.architectures.gpt2 import Gpt2
from pet.models.architectures.llama import Llama, Olmo2, Phi3
from pet.models.architectures.lstm import Lstm
from pet.models.architectures.modernbert import ModernBert
from pet.models.architectures.mpnet import MpNet
from pet.models.architectures.t5 import T5

__all__ = ["Architecture", "Decoder", "Encoder", "Packable", "Stack", "describe"]

_BY_MODEL_TYPE: dict[str, type[Architecture]] = {
    "bert": Bert,
    "roberta": Roberta,
    "xlm-roberta": Roberta,
    "distilbert": DistilBert,
    "modernbert": ModernBert,
    "electra": Electra,
    "mpnet": MpNet,
    "gpt2": Gpt2,
    **dict.fromkeys(["llama", "mistral", "qwen2", "qwen3", "smollm3"], Llama),
    "phi3": Phi3,
    "olmo2": Olmo2,
    "gemma2": Gemma2,
    "gemma3_text": Gemma3,
    **dict.fromkeys(["t5", "mt5"], T5),
    **dict.fromkeys(["bart", "mbart", "marian"], Bart),
    "pet_lstm": Lstm,
}


def describe(network: Any) -> Architecture:
    if getattr(network.config, "use_bidirectional_attention", False):  # This decoder acts as an encoder.
        return Architecture(network)
    return _BY_MODEL_TYPE.get(network.config.model_type, Architecture)(network)
