"""Loading a checkpoint for a task: with a head, or as a model that writes."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from copy import deepcopy
from typing import Any

import torch
from torch import nn
from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    MODEL_FOR_MASKED_LM_MAPPING,
    MODEL_FOR_MULTIPLE_CHOICE_MAPPING,
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForMultipleChoice,
    AutoModelForSeq2SeqLM,
    AutoModelForSequenceClassification,
    GenerationConfig,
)
from transformers.utils import logging as transformers_logging

from pet.config.schema import Initialiser, Precision
from pet.errors import PetError, UserError, first_line
from pet.models.added_rows import AddedRows, add_tokens, make_room
from pet.models.architectures import describe
from pet.models.classifier import Classifier
from pet.models.configs import changed, for_vocabulary, is_dropout_rate, sizes_in
from pet.models.head_shape import HeadShape, are_own
from pet.models.heads import initialise, replace_head
from pet.models.model import Model
from pet.models.options import ModelOptions
from pet.models.pretrained import PretrainedSource
from pet.models.quantization import (
    import_bitsandbytes,
    in_full_precision,
    prepare_quantized_layers,
    quantization,
)
from pet.models.storage import DTYPES, loading_as, low_precision_layers, stored_dtype
from pet.models.tokenizer import load_tokenizer
from pet.models.turns import end_of_turn
from pet.models.writers import Causal, EncoderDecoder
from pet.models.writers.writer import TOKEN_KEYS
from pet.system.logs import log
from pet.system.randomness import stream_seed

_CPU = torch.device("cpu")


class ModelLoader:
    """A checkpoint's tokenizer and config, set up for a task. No weights are read before `load`."""

    def __init__(
        self,
        pretrained: PretrainedSource,
        shapes: Sequence[HeadShape],
        max_length: int,
        build: ModelOptions,
        bpe: str | None = None,
        dropout: float | None = None,
        precision: Precision = "fp32",
    ) -> None:
        """`bpe` is the text of a tokenizer.json that takes the place of the checkpoint's."""
        import_bitsandbytes()
        self._pretrained_source = pretrained
        self._shapes = shapes
        self._max_length = max_length
        self._build = build
        self._dropout = dropout
        self._precision = precision
        with self._reading("config"):
            own = AutoConfig.from_pretrained(pretrained.folder, trust_remote_code=pretrained.runs_code)
            self._config = changed(own, pretrained, build.config)
        self.auto_class, self._class = self._classes()
        if build.config and build.pretrained:
            self._check_that_weights_fit(own)
        with self._reading("tokenizer"):
            self.tokenizer = load_tokenizer(pretrained, bpe, any(shape.pairs for shape in shapes))
            self._spellings = add_tokens(self.tokenizer, build.added_tokens)
        self._config.update(dict(shapes[0].settings))
        if bpe:
            self._config.update(for_vocabulary(self.tokenizer, self._config))
        if dropout is not None:
            rates = [key for key, value in self._config.to_dict().items() if is_dropout_rate(key, value)]
            self._config.update(dict.fromkeys(rates, dropout))
        if getattr(self._config, "pad_token_id", None) is None:
            self._config.pad_token_id = self.tokenizer.pad_token_id or 0
        if shapes[0].writing and self.tokenizer.eos_token_id is None:
            raise UserError(
                f"The tokenizer of {pretrained.name} has no token that ends a text. Give it an eos_token."
            )

    @property
    def has_dropout(self) -> bool:
        return any(value for key, value in self._config.to_dict().items() if is_dropout_rate(key, value))

    def meta_model(self) -> Model:
        """The model with shapes and no values: enough to check and size a job."""
        with self._reading("config"), torch.device("meta"):
            return self._model(self._from_config())

    def load(
        self,
        seed: int,
        head_follows: bool = False,
        head_init: Initialiser | None = None,
        device: torch.device = _CPU,
        exact: bool = False,
        as_stored: bool = False,
    ) -> Model:
        """With `head_follows`, the caller is about to put a trained head in place of the new one.

        Weights are quantized on `device`, and are otherwise left on the CPU. With `exact`, narrow weights
        become the fp32 values that they stand for. With `as_stored`, the matrices stay mapped from their
        files in those files' type, until a `Placement` converts them.
        """
        if self._build.pretrained:
            torch.manual_seed(stream_seed(seed, "head"))
            network, missing = self._pretrained(device, as_stored)
            if exact:
                with self._reading("weights"):
                    in_full_precision(network)
        else:
            torch.manual_seed(stream_seed(seed, "backbone"))
            network = self._random()
            missing = {name for name, _ in network.named_parameters()}
        with silent_transformers():
            model = self._model(network, exact)
        if not head_follows and model.head_layers():
            self._start_head(model, missing, seed, head_init)
        if self._dropout is not None:
            for module in model.modules():
                if isinstance(module, nn.Dropout):
                    module.p = self._dropout
        return model

    def storage_options(self, device: torch.device = _CPU) -> dict[str, Any]:
        """What makes `from_pretrained` hold the weights as this run does."""
        options: dict[str, Any] = {"dtype": DTYPES[self._build.storage("fp32")]}
        if getattr(self._config, "attn_logit_softcapping", None):
            options["attn_implementation"] = "eager"  # The usual one leaves out the cap on the scores.
        if bits := self._build.quantize:
            with torch.device("meta"):
                settings = quantization(bits, describe(self._from_config()), device, DTYPES[self._precision])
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
                f"{self._pretrained_source.name} has no {lacking[0][0]} of the size that model.config asks for. "
                "Other sizes need model.pretrained=false."
            )

    def _classes(self) -> tuple[Any, type[Model]]:
        """transformers' and pet's."""
        shape, kind, name = self._shapes[0], type(self._config), self._pretrained_source.name
        if not shape.writing:
            # Without a class for multiple choice, a classifier with one output scores each choice.
            chooses = (
                shape.choices and kind in MODEL_FOR_MULTIPLE_CHOICE_MAPPING and not are_own(self._shapes)
            )
            return AutoModelForMultipleChoice if chooses else AutoModelForSequenceClassification, Classifier
        is_known = kind in MODEL_FOR_CAUSAL_LM_MAPPING and kind not in MODEL_FOR_MASKED_LM_MAPPING
        is_decoder = is_known or self._pretrained_source.runs_code
        if shape.writing.form == "seq2seq":
            if self._config.is_encoder_decoder:
                return AutoModelForSeq2SeqLM, EncoderDecoder
            other = ", or task.kind=causal" * (is_decoder and not shape.writing.bottleneck)
            raise UserError(
                f"This task needs an encoder-decoder, and {name} is none. "
                f"Use model=t5-small or model=bart-base{other}."
            )
        if is_decoder and not self._config.is_encoder_decoder:
            return AutoModelForCausalLM, Causal
        other = ", or task.kind=seq2seq" * self._config.is_encoder_decoder
        raise UserError(
            f"task.kind=causal needs a decoder alone, and {name} is none. "
            f"Use model=smollm2 or model=gpt2{other}."
        )

    def _from_config(self, config: Any = None) -> Any:
        return self.auto_class.from_config(
            deepcopy(config or self._config),
            dtype=torch.float32,
            trust_remote_code=self._pretrained_source.runs_code,
        )

    def _random(self) -> Any:
        with self._reading("config"):
            network = self._from_config()
        if bound := self._build.uniform_init:
            # Fixed tables, such as those of sinusoids, are frozen from the start.
            for matrix in (p for p in network.parameters() if p.dim() > 1 and p.requires_grad):
                nn.init.uniform_(matrix, -bound, bound)
        return network

    def _pretrained(self, device: torch.device, as_stored: bool) -> tuple[Any, set[str]]:
        """With the names of the tensors that the checkpoint lacks."""
        with self._reading("weights"), self._as_stored() if as_stored else nullcontext():
            network, report = self.auto_class.from_pretrained(
                self._pretrained_source.folder,
                config=deepcopy(self._config),
                trust_remote_code=self._pretrained_source.runs_code,
                # On a GPU, transformers would fetch layers from the hub, and swap them at each validation.
                use_kernels=False,
                ignore_mismatched_sizes=True,
                output_loading_info=True,
                **self.storage_options(device),
            )
        not_loaded = {*report["missing_keys"], *(name for name, *_ in report["mismatched_keys"])}
        if random := sorted(name for name in not_loaded if not describe(network).is_head(name)):
            raise UserError(
                f"{self._pretrained_source.name} lacks {len(random)} backbone tensors, such as {random[0]}, "
                "or has them in another shape than config.json says. Save or download the model again."
            )
        prepare_quantized_layers(network, DTYPES[self._precision])
        return network, set(report["missing_keys"])

    def _as_stored(self) -> AbstractContextManager[None]:
        with torch.device("meta"):
            network = self._from_config()
        layers = low_precision_layers(describe(network))
        return loading_as(stored_dtype(self._pretrained_source.weight_files[0]), type(network), layers)

    def _model(self, network: Any, exact: bool = False) -> Model:
        if self._spellings:
            make_room(network, len(self.tokenizer))
        if are_own(self._shapes):
            replace_head(network, self._shapes)
        if self._shapes[0].writing:
            network.generation_config = self._special_tokens(network.generation_config)
        model = self._class(network, self.tokenizer, self._shapes, self._max_length)
        if not exact:
            model.hold(self._build, self._precision)
        if self._spellings:
            model.added_rows = AddedRows(model.architecture, self._spellings)
            for table, rows in zip(model.architecture.word_weights, model.added_rows.rows, strict=True):
                model.train_like_rows_of(table, rows)
        return model

    def _special_tokens(self, own: Any) -> GenerationConfig:
        """A chat model may end its turn with another token than its texts."""
        ids = {key: getattr(own, key) for key in TOKEN_KEYS} | {"pad_token_id": self._config.pad_token_id}
        ends = ids["eos_token_id"] if isinstance(ids["eos_token_id"], list) else [ids["eos_token_id"]]
        if turn := end_of_turn(self.tokenizer):
            ends = [*ends, self.tokenizer.convert_tokens_to_ids(turn)]
        ids["eos_token_id"] = [
            end for end in {self.tokenizer.eos_token_id: 0, **dict.fromkeys(ends)} if end is not None
        ]
        return GenerationConfig(**ids)

    def _start_head(self, model: Model, missing: set[str], seed: int, head_init: Initialiser | None) -> None:
        """A checkpoint's pooler is kept. Its own classifier has its own labels, and so never is."""
        layers, own = model.head_layers(), are_own(self._shapes)
        last = list(layers)[-1]
        new = [name for name in layers if own or (head_init and f"{name}.weight" in missing)]
        if not own and f"{last}.weight" not in missing:
            log.info(
                f"{self._pretrained_source.name} has a classifier of its own; this run starts from a new one."
            )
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
                f"Can't use the {part} of {self._pretrained_source.name} ({first_line(error)}). {self._hint(error)}"
            ) from error

    def _hint(self, error: Exception) -> str:
        if "trust_remote_code" in str(error):
            return (
                f"Read the Python files of {self._pretrained_source.name}, and if you trust them, add "
                "model.trust_remote_code=true (to use a run, --trust-remote-code)."
            )
        if self._build.config:
            return f"Check the values under model.config, with {sizes_in(self._pretrained_source.settings)}."
        verb = "write" if self._shapes[0].writing else "classify"
        return f"Check that {self._pretrained_source.folder} holds a whole model that can {verb} text."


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
    least = tokenizer.num_special_tokens_to_add(pair=pairs) + (4 if model.shapes[0].writing else 1 + pairs)
    if max_length < least:
        raise UserError(f"data.max_length={max_length} leaves no room for text. Set it to {least} or more.")
