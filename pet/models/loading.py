"""Loading a pretrained model with a task's heads."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import nn
from transformers import AutoConfig
from transformers.utils import logging as transformers_logging

from pet.config.schema import Initialiser, Precision
from pet.errors import PetError, UserError, first_line
from pet.models.added_rows import AddedRows, make_room
from pet.models.architectures import Encoder, describe
from pet.models.configs import changed, for_vocabulary, is_dropout_rate, sizes_in
from pet.models.fast.matmuls import use_faster_matmuls
from pet.models.forward_pass import ForwardPass
from pet.models.heads import ModuleHead, TaskHead
from pet.models.model import Model
from pet.models.options import ModelSource
from pet.models.quantization import (
    import_bitsandbytes,
    in_full_precision,
    prepare_quantized_layers,
    quantization,
)
from pet.models.storage import DTYPES, Storage, loading_as, low_precision_layers, set_up_storage, stored_dtype
from pet.models.tokenizer import TokenizerLoader
from pet.system.logs import log
from pet.system.randomness import stream_seed

_CPU = torch.device("cpu")
_INITIALISERS: dict[Initialiser | None, Any] = {
    "xavier": nn.init.xavier_uniform_,
    "kaiming": nn.init.kaiming_normal_,
    "orthogonal": nn.init.orthogonal_,
}


@dataclass
class ModelLoader:
    """A loader has a model's tokenizer and config, set up for a task. Only `load` reads weights."""

    source: ModelSource
    heads: Sequence[TaskHead]
    max_length: int
    precision: Precision = "fp32"
    dropout: float | None = None
    head_init: Initialiser | None = None

    def __post_init__(self) -> None:
        if self.source.options.quantize:
            import_bitsandbytes()
        self.pretrained = pretrained = self.source.pretrained
        self.options = options = self.source.options
        with self._reading("config"):
            own = AutoConfig.from_pretrained(pretrained.folder, trust_remote_code=pretrained.runs_code)
            self._config = changed(own, pretrained, options.config)
        self.auto_class = self.heads[0].auto_class(self._config, pretrained)
        if options.config and options.pretrained:
            self._check_that_weights_fit(own)
        pairs = any(head.pairs for head in self.heads)
        self.tokenizer_loader = TokenizerLoader(pretrained, self.source.bpe, options.added_tokens, pairs)
        with self._reading("tokenizer"):
            self.tokenizer, self._spellings = self.tokenizer_loader.loaded
        self._config.update(dict(self.heads[0].settings))
        if self.source.bpe:
            self._config.update(for_vocabulary(self.tokenizer, self._config))
        if self.dropout is not None:
            keys = [key for key, value in self._config.to_dict().items() if is_dropout_rate(key, value)]
            self._config.update(dict.fromkeys(keys, self.dropout))
        if getattr(self._config, "pad_token_id", None) is None:
            self._config.pad_token_id = self.tokenizer.pad_token_id or 0
        if options.pooling:
            with self._reading("config"), torch.device("meta"):
                if describe(self._from_config()).pooling != options.pooling:
                    self.heads = [head.repooled() for head in self.heads]

    @property
    def has_dropout(self) -> bool:
        return any(value for key, value in self._config.to_dict().items() if is_dropout_rate(key, value))

    def meta_model(self) -> Model:
        """Build the model on the meta device, which is enough to check and size a job."""
        with self._reading("config"), torch.device("meta"):
            return self._model(self._from_config())

    def load(self, seed: int, new_head: bool, device: torch.device, as_stored: bool, exact: bool) -> Model:
        """Load the weights on the CPU, or quantize them on `device`.

        With `as_stored`, the matrices stay mapped from their files in those files' type, until a `Placement`
        converts them. With `exact`, low-precision weights become the fp32 values that they stand for.
        """
        if self.options.pretrained:
            torch.manual_seed(stream_seed(seed, "head"))
            network, missing = self._from_pretrained(device, as_stored)
            if exact:
                with self._reading("weights"):
                    in_full_precision(network)
        else:
            torch.manual_seed(stream_seed(seed, "backbone"))
            network = self._random()
            missing = {name for name, _ in network.named_parameters()}
        with silent_transformers():
            model = self._model(network, exact)
        if new_head and model.head_layers():
            self._start_head(model, missing, seed)
        if self.dropout is not None:
            for module in model.modules():
                if isinstance(module, nn.Dropout):
                    module.p = self.dropout
        return model

    def storage_options(self, device: torch.device = _CPU) -> dict[str, Any]:
        """Return the options that make `from_pretrained` hold the weights as this run does."""
        options: dict[str, Any] = {"dtype": DTYPES[self.options.storage("fp32")]}
        if getattr(self._config, "attn_logit_softcapping", None):
            options["attn_implementation"] = "eager"  # The usual one leaves out the cap on the scores.
        if bits := self.options.quantize:
            with torch.device("meta"):
                settings = quantization(bits, describe(self._from_config()), device, DTYPES[self.precision])
            options |= {"quantization_config": settings, "device_map": {"": device}}
        return options

    def _check_that_weights_fit(self, own: Any) -> None:
        with self._reading("config"), torch.device("meta"):
            there, needed = (
                {(name, weight.shape) for name, weight in self._from_config(config).named_parameters()}
                for config in (own, self._config)
            )
        if lacking := sorted(needed - there):
            raise UserError(
                f"{self.pretrained.name} has no {lacking[0][0]} of the size that model.config asks for. "
                "Other sizes need model.pretrained=false."
            )

    def _from_config(self, config: Any = None) -> Any:
        return self.auto_class.from_config(
            deepcopy(config or self._config), dtype=torch.float32, trust_remote_code=self.pretrained.runs_code
        )

    def _random(self) -> Any:
        with self._reading("config"):
            network = self._from_config()
        if bound := self.options.uniform_init:
            # Fixed tables, such as those of sinusoids, are frozen from the start.
            for matrix in (p for p in network.parameters() if p.dim() > 1 and p.requires_grad):
                nn.init.uniform_(matrix, -bound, bound)
        return network

    def _from_pretrained(self, device: torch.device, as_stored: bool) -> tuple[Any, set[str]]:
        """Return the network, and the names of the tensors that its files lack."""
        with self._reading("weights"), self._as_stored() if as_stored else nullcontext():
            network, report = self.auto_class.from_pretrained(
                self.pretrained.folder,
                config=deepcopy(self._config),
                trust_remote_code=self.pretrained.runs_code,
                # On a GPU, transformers would fetch layers from the hub, and swap them at each validation.
                use_kernels=False,
                ignore_mismatched_sizes=True,
                output_loading_info=True,
                **self.storage_options(device),
            )
        not_loaded = {*report["missing_keys"], *(name for name, *_ in report["mismatched_keys"])}
        if random := sorted(name for name in not_loaded if not describe(network).is_head(name)):
            raise UserError(
                f"{self.pretrained.name} lacks {len(random)} backbone tensors, such as {random[0]}, "
                "or has them in another shape than config.json says. Save or download the model again."
            )
        prepare_quantized_layers(network, DTYPES[self.precision])
        return network, set(report["missing_keys"])

    def _as_stored(self) -> AbstractContextManager[None]:
        with torch.device("meta"):
            network = self._from_config()
        layers = low_precision_layers(describe(network))
        return loading_as(stored_dtype(self.pretrained.weight_files[0]), type(network), layers)

    def _model(self, network: Any, exact: bool = False) -> Model:
        if self._spellings:
            make_room(network, len(self.tokenizer))
        for head in self.heads:
            head.attach(network, self.tokenizer)
        architecture = describe(network)
        storage = Storage() if exact else set_up_storage(architecture, self.options, self.precision)
        passes = ForwardPass(architecture, self.tokenizer, self.options.pooling)
        model = Model(passes, self.heads, self.max_length, storage, self.options.added_tokens)
        if architecture.packed_stacks and not exact:
            # Only encoders have kernels that gain by states in fp32.
            layers = [*model.linear_layers.values(), architecture.output_layer]
            in_fp32 = self.precision == "fp32" and storage.dtype == torch.float32
            use_faster_matmuls(layers, isinstance(architecture, Encoder), in_fp32)
        if self._spellings:
            model.added_rows = AddedRows(architecture, self._spellings)
            for table, rows in zip(architecture.word_weights, model.added_rows.rows, strict=True):
                model.train_like_rows_of(table, rows)
        return model

    def check_length(self) -> None:
        length, limit = self.max_length, self.meta_model().architecture.max_length
        if limit is not None and length > limit:
            raise UserError(
                f"data.max_length={length} is beyond the {limit} tokens that this model takes. "
                f"Set data.max_length={limit} or less."
            )
        least = max(self.tokenizer.num_special_tokens_to_add(h.pairs) + h.min_tokens for h in self.heads)
        if length < least:
            raise UserError(f"data.max_length={length} leaves no room for text. Set it to {least} or more.")

    def _start_head(self, model: Model, missing: set[str], seed: int) -> None:
        """Initialise the head. Keep a pretrained pooler, but not a classifier, which has other labels."""
        layers, own = model.head_layers(), isinstance(self.heads[0], ModuleHead)
        last = list(layers)[-1]
        new = [
            name
            for name in layers
            if own or (self.head_init not in (None, "probe") and f"{name}.weight" in missing)
        ]
        if not own and f"{last}.weight" not in missing:
            log.info(f"{self.pretrained.name} has a classifier of its own; this run starts from a new one.")
            new.append(last)
        torch.manual_seed(stream_seed(seed, "head"))
        normal = partial(nn.init.normal_, std=getattr(self._config, "initializer_range", 0.02))
        for layer in map(layers.__getitem__, new):
            _INITIALISERS.get(self.head_init, normal)(layer.weight)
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
                f"Can't use the {part} of {self.pretrained.name} ({first_line(error)}). {self._hint(error)}"
            ) from error

    def _hint(self, error: Exception) -> str:
        if "trust_remote_code" in str(error):
            return (
                f"Read the Python files of {self.pretrained.name}, and if you trust them, add "
                "model.trust_remote_code=true (to use a run, --trust-remote-code)."
            )
        if self.options.config:
            return f"Check the values under model.config, with {sizes_in(self.pretrained.settings)}."
        return f"Check that {self.pretrained.folder} holds a whole model for this kind of task."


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
