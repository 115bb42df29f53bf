"""Loading a checkpoint with a task's head."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

import torch
from torch import nn
from transformers import AutoConfig, AutoModelForSequenceClassification, AutoTokenizer
from transformers.utils import logging as transformers_logging

from pet.errors import PetError, UserError, first_line
from pet.logs import log
from pet.models.checkpoint import Checkpoint
from pet.models.model import Model
from pet.randomness import stream_seed


class Blueprint:
    """A checkpoint's tokenizer and config, set up for a task. No weights are read before `load`."""

    def __init__(
        self, checkpoint: Checkpoint, head: Mapping[str, Any], max_length: int, dropout: float | None = None
    ) -> None:
        self._checkpoint = checkpoint
        self._max_length = max_length
        self._dropout = dropout
        with self._reading("config"):
            self._config = AutoConfig.from_pretrained(checkpoint.folder, trust_remote_code=False)
        with self._reading("tokenizer"):
            self.tokenizer = AutoTokenizer.from_pretrained(checkpoint.folder, trust_remote_code=False)
        self._config.update(dict(head))
        if dropout is not None:
            rates = [key for key, value in self._config.to_dict().items() if _is_dropout_rate(key, value)]
            self._config.update(dict.fromkeys(rates, dropout))
        if getattr(self._config, "pad_token_id", None) is None:
            ids = (self.tokenizer.pad_token_id, self.tokenizer.eos_token_id, 0)
            self._config.pad_token_id = next(token for token in ids if token is not None)

    def skeleton(self) -> Model:
        """The model with shapes and no values: enough to check and size a job."""
        with self._reading("config"), torch.device("meta"):
            config = deepcopy(self._config)
            return self._model(
                AutoModelForSequenceClassification.from_config(config, trust_remote_code=False)
            )

    def load(self, seed: int, head_follows: bool = False) -> Model:
        """With `head_follows`, the caller is about to put a trained head in place of the new one."""
        torch.manual_seed(stream_seed(seed, "head"))
        with self._reading("weights"):
            network, report = AutoModelForSequenceClassification.from_pretrained(
                self._checkpoint.folder,
                config=deepcopy(self._config),
                dtype=torch.float32,
                trust_remote_code=False,
                # On a GPU, transformers would fetch layers from the hub, and swap them at each validation.
                use_kernels=False,
                ignore_mismatched_sizes=True,
                output_loading_info=True,
            )
        model = self._model(network)
        not_loaded = {*report["missing_keys"], *(name for name, *_ in report["mismatched_keys"])}
        if random := sorted(name for name in not_loaded if not model.architecture.is_head(name)):
            raise UserError(
                f"{self._checkpoint.name} lacks {len(random)} backbone tensors, such as {random[0]}, "
                "or has them in another shape than config.json says. Save or download the model again."
            )
        if not head_follows:
            self._renew_output_layer(model, set(report["missing_keys"]), seed)
        if self._dropout is not None:
            for module in model.modules():
                if isinstance(module, nn.Dropout):
                    module.p = self._dropout
        return model

    def _model(self, network: Any) -> Model:
        opening = self.tokenizer("a", return_special_tokens_mask=True)
        start_token = opening["input_ids"][0] if opening["special_tokens_mask"][0] else None
        return Model(network, self._max_length, start_token, has_types="token_type_ids" in opening)

    def _renew_output_layer(self, model: Model, missing: set[str], seed: int) -> None:
        """A checkpoint's own classifier has its own labels in its own order, so it is never kept."""
        layers = [
            (name, layer) for name, layer in model.network.named_modules() if isinstance(layer, nn.Linear)
        ]
        name, layer = [(name, layer) for name, layer in layers if model.architecture.is_head(name)][-1]
        if f"{name}.weight" not in missing:
            log.info(f"{self._checkpoint.name} has a classifier of its own; this run starts from a new one.")
            torch.manual_seed(stream_seed(seed, "head"))
            nn.init.normal_(layer.weight, std=getattr(self._config, "initializer_range", 0.02))
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)

    @contextmanager
    def _reading(self, part: str) -> Iterator[None]:
        """Silence transformers, whose load report `load` checks itself, and name the model on failure."""
        try:
            with silent_transformers():
                yield
        except (PetError, MemoryError):
            raise
        except Exception as error:  # Each file format's reader has errors of its own.
            raise UserError(
                f"Can't use the {part} of {self._checkpoint.name} ({first_line(error)}). "
                f"Check that {self._checkpoint.folder} holds a whole model that can classify text."
            ) from error


@contextmanager
def silent_transformers() -> Iterator[None]:
    verbosity = transformers_logging.get_verbosity()
    transformers_logging.set_verbosity_error()
    hook = transformers_logging.set_tqdm_hook(
        lambda bar, args, kwargs: bar(*args, **kwargs | {"disable": True})
    )
    try:
        yield
    finally:
        transformers_logging.set_tqdm_hook(hook)
        transformers_logging.set_verbosity(verbosity)


def check_length(model: Model, tokenizer: Any, pairs: bool) -> None:
    max_length, limit = model.max_length, model.architecture.max_length
    if limit is not None and max_length > limit:
        raise UserError(
            f"data.max_length={max_length} is beyond the {limit} tokens that this model takes. "
            f"Set data.max_length={limit} or less."
        )
    least = tokenizer.num_special_tokens_to_add(pair=pairs) + (2 if pairs else 1)
    if max_length < least:
        raise UserError(f"data.max_length={max_length} leaves no room for text. Set it to {least} or more.")


def _is_dropout_rate(key: str, value: Any) -> bool:
    return bool(re.search("dropout|pdrop", key)) and (value is None or type(value) in (int, float))
