"""One description per architecture. Nothing outside this package names one."""

from typing import Any

from pet.models.architectures.base import Architecture, Encoder, Packable, Read, Stack
from pet.models.architectures.bert import Bert, Roberta
from pet.models.architectures.distilbert import DistilBert
from pet.models.architectures.encoder_decoders import T5, Bart
from pet.models.architectures.gpt2 import Gpt2
from pet.models.architectures.llama import Llama
from pet.models.architectures.modernbert import ModernBert

__all__ = ["Architecture", "Encoder", "Packable", "Read", "Stack", "describe"]

_BY_MODEL_TYPE: dict[str, type[Architecture]] = {
    "bert": Bert,
    "roberta": Roberta,
    "xlm-roberta": Roberta,
    "distilbert": DistilBert,
    "modernbert": ModernBert,
    "gpt2": Gpt2,
    **dict.fromkeys(["llama", "mistral", "qwen2", "qwen3"], Llama),
    **dict.fromkeys(["t5", "mt5"], T5),
    **dict.fromkeys(["bart", "mbart", "marian"], Bart),
}


def describe(network: Any) -> Architecture:
    return _BY_MODEL_TYPE.get(network.config.model_type, Architecture)(network)
