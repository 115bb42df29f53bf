"""An ONNX graph, run by ONNX Runtime in the place of pet's model."""

import time
from collections.abc import Sequence
from pathlib import Path
from statistics import median

import onnxruntime
import torch
from torch import Tensor

from pet.data.batches import Batch
from pet.models.model import Model

_ROUNDS = 5


class OnnxModel:
    def __init__(self, path: Path, model: Model) -> None:
        self._session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        self._heads, self._padding = model.heads, model.network.config.pad_token_id
        self.input_names = [each.name for each in self._session.get_inputs()]

    def __call__(self, batch: Batch) -> Tensor:
        inputs = padded(batch, self.input_names, self._padding)
        [logits] = self._session.run(None, {name: values.numpy() for name, values in inputs.items()})
        return self._heads[batch.task_index].from_traced(torch.from_numpy(logits), batch)


def padded(batch: Batch, names: Sequence[str], padding: int) -> dict[str, Tensor]:
    flat = {**batch.per_token, "token_type_ids": batch.types, "attention_mask": torch.ones_like(batch.ids)}
    return {name: batch.layout.pad(flat[name], padding if name == "input_ids" else 0) for name in names}


def seconds_per_batch(models: Sequence[OnnxModel], batches: Sequence[Batch]) -> list[float]:
    """Time the models in turns, so that other work on the machine slows them alike."""

    def seconds(model: OnnxModel) -> float:
        began = time.perf_counter()
        for batch in batches:
            model(batch)
        return (time.perf_counter() - began) / len(batches)

    return [*map(median, zip(*([*map(seconds, models)] for _ in range(_ROUNDS)), strict=True))]
