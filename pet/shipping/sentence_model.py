"""The export for a pooling that transformers' classifier lacks: a sentence-transformers model.

Its modules are the backbone, the pooling, the norm and the linear layer, so what it encodes are logits.
"""

from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor
from transformers import AutoModel

from pet.config.schema import Pooling
from pet.data.layout import Layout
from pet.models.model import Model
from pet.models.trained_pooling import POOLING_NAMES
from pet.system.files import write_json
from pet.system.tensors import read_tensors, write_tensors

_MODULES = {"Transformer": "", "Pooling": "1_Pooling", "LayerNorm": "2_LayerNorm", "Dense": "3_Dense"}
_WEIGHTS = "model.safetensors"


def write_sentence_modules(model: Model, folder: Path) -> None:
    """Write all but the backbone."""
    [linear] = model.head_layers().values()
    width, identity = linear.in_features, "torch.nn.modules.linear.Identity"
    flags = {flag: pooling == model.passes.pooling for pooling, (_, flag) in POOLING_NAMES.items()}
    configs = {
        "Pooling": {"word_embedding_dimension": width, **flags},
        "LayerNorm": {"dimension": width},
        "Dense": {"in_features": width, "out_features": linear.out_features, "activation_function": identity},
    }
    for module, config in configs.items():
        write_json(folder / _MODULES[module] / "config.json", config)
    norm = {"norm.weight": torch.ones(width), "norm.bias": torch.zeros(width)}
    write_tensors(folder / _MODULES["LayerNorm"] / _WEIGHTS, norm)
    write_tensors(folder / _MODULES["Dense"] / _WEIGHTS, dict(linear.named_parameters("linear")))
    modules = [
        {"idx": number, "name": str(number), "path": path, "type": f"sentence_transformers.models.{module}"}
        for number, (module, path) in enumerate(_MODULES.items())
    ]
    write_json(folder / "modules.json", modules)
    write_json(folder / "sentence_bert_config.json", {"max_seq_length": model.max_length})


class SentenceModel:
    """This runs such a folder on one row at a time, with plain transformers."""

    def __init__(self, folder: Path, pooling: Pooling, **options: Any) -> None:
        self._backbone = AutoModel.from_pretrained(folder, **options).eval()
        self._pooling, self._dense = pooling, read_tensors(folder / _MODULES["Dense"] / _WEIGHTS)

    def __call__(self, **inputs: Tensor) -> Any:
        [states] = self._backbone(**inputs).last_hidden_state
        pooled = Layout([len(states)], states.device).pool(states, self._pooling)
        normal = torch.nn.functional.layer_norm(pooled, pooled.shape[1:])
        return SimpleNamespace(logits=normal @ self._dense["linear.weight"].T + self._dense["linear.bias"])
