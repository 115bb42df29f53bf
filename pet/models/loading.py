"""Loading a checkpoint with a task's head."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

import torch
from torch import nn
from transformers import (
    MODEL_FOR_MULTIPLE_CHOICE_MAPPING,
    AutoConfig,
    AutoModelForMultipleChoice,
    AutoModelForSequenceClassification,
    AutoTokenizer,
)
from transformers.utils import logging as transformers_logging

from pet.config.schema import Initialiser
from pet.errors import PetError, UserError, first_line
from pet.logs import log
from pet.models.checkpoint import Checkpoint
from pet.models.head_shape import HeadShape, are_own
from pet.models.heads import initialise, replace_head
from pet.models.model import Model
from pet.randomness import stream_seed


class Blueprint:
    """A checkpoint's tokenizer and config, set up for a task. No weights are read before `load`."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        shapes: Sequence[HeadShape],
        max_length: int,
        dropout: float | None = None,
    ) -> None:
        self._checkpoint = checkpoint
        self._shapes = shapes
        self._max_length = max_length
        self._dropout = dropout
        with self._reading("config"):
            self._config = AutoConfig.from_pretrained(checkpoint.folder, trust_remote_code=False)
        with self._reading("tokenizer"):
            self.tokenizer = AutoTokenizer.from_pretrained(checkpoint.folder, trust_remote_code=False)
        self._config.update(dict(shapes[0].settings))
        has_class = type(self._config) in MODEL_FOR_MULTIPLE_CHOICE_MAPPING if shapes[0].choices else False
        # Without a class for multiple choice, a classifier with one output scores each choice.
        self.auto_class: Any = (
            AutoModelForMultipleChoice
            if has_class and not are_own(shapes)
            else AutoModelForSequenceClassification
        )
        if dropout is not None:
            rates = [key for key, value in self._config.to_dict().items() if _is_dropout_rate(key, value)]
            self._config.update(dict.fromkeys(rates, dropout))
        if getattr(self._config, "pad_token_id", None) is None:
            ids = (self.tokenizer.pad_token_id, self.tokenizer.eos_token_id, 0)
            self._config.pad_token_id = next(token for token in ids if token is not None)

    def skeleton(self) -> Model:
        """The model with shapes and no values: enough to check and size a job."""
        with self._reading("config"), torch.device("meta"):
            return self._model(self.auto_class.from_config(deepcopy(self._config), trust_remote_code=False))

    def load(self, seed: int, head_follows: bool = False, head_init: Initialiser | None = None) -> Model:
        """With `head_follows`, the caller is about to put a trained head in place of the new one."""
        torch.manual_seed(stream_seed(seed, "head"))
        with self._reading("weights"):
            network, report = self.auto_class.from_pretrained(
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
            self._start_head(model, set(report["missing_keys"]), seed, head_init)
        if self._dropout is not None:
            for module in model.modules():
                if isinstance(module, nn.Dropout):
                    module.p = self._dropout
        return model

    def _model(self, network: Any) -> Model:
        opening = self.tokenizer("a", return_special_tokens_mask=True)
        start_token = opening["input_ids"][0] if opening["special_tokens_mask"][0] else None
        if are_own(self._shapes):
            replace_head(network, self._shapes)
        return Model(
            network, self._shapes, self._max_length, start_token, has_types="token_type_ids" in opening
        )

    def _start_head(self, model: Model, missing: set[str], seed: int, head_init: Initialiser | None) -> None:
        """A checkpoint's pooler is kept. Its own classifier has its own labels, and so never is."""
        layers, own = model.head_layers(), are_own(self._shapes)
        last = list(layers)[-1]
        new = [name for name in layers if own or (head_init and f"{name}.weight" in missing)]
        if not own and f"{last}.weight" not in missing:
            log.info(f"{self._checkpoint.name} has a classifier of its own; this run starts from a new one.")
            new.append(last)
        torch.manual_seed(stream_seed(seed, "head"))
        for name in new:
            initialise(layers[name], head_init or "normal", getattr(self._config, "initializer_range", 0.02))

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


def check_length(model: Model, tokenizer: Any) -> None:
    pairs = any(shape.pairs for shape in model.shapes)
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
