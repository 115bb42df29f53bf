"""How a run makes its model from a checkpoint, where that is more than loading it. Imports no torch."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import Any, Literal, Self

from pet.config.schema import Config, Pooling, Precision, Quantization
from pet.config.typed import Options, as_plain
from pet.data.rows import Row
from pet.errors import UserError
from pet.models.pretrained import PretrainedSource

# These are in the order of their ids, which is BART's and RoBERTa's.
BPE_TOKENS = {
    **{"bos_token": "<s>", "pad_token": "<pad>", "eos_token": "</s>"},
    **{"unk_token": "<unk>", "mask_token": "<mask>"},
}


@dataclass(frozen=True)
class ModelOptions(Options):
    """These are the keys of `model` that an artifact must know. The defaults change nothing."""

    dtype: Literal["auto", Precision] = "fp32"
    quantize: Quantization | None = None
    added_tokens: list[str] = field(default_factory=list)
    config: dict[str, Any] = field(default_factory=dict)
    pretrained: bool = True
    uniform_init: float | None = None
    bpe: int | None = None
    pooling: Pooling | None = None

    @classmethod
    def of(cls, config: Config) -> Self:
        model = config.model
        tokens = [*(token for task in config.task.parts for token in task.added_tokens), *model.added_tokens]
        return cls(
            model.dtype,
            model.quantize,
            [*dict.fromkeys(tokens)],
            model.config,
            model.pretrained,
            model.uniform_init,
            model.bpe,
            None if model.pooling == "auto" else model.pooling,
        )

    @property
    def is_low_precision(self) -> bool:
        """Say whether the user asked for weights that are rounded further than the precision requires."""
        return bool(self.quantize) or self.dtype not in ("auto", "fp32")

    def storage(self, precision: Precision) -> Precision:
        """Return the type in which the frozen layers are held."""
        return precision if self.dtype == "auto" else self.dtype

    def changes(self) -> dict[str, Any]:
        """Return its part of the identity, which has the precision, and so needs no `dtype=auto`."""
        own, plain = (
            as_plain(self) | ({"dtype": "fp32"} if self.dtype == "auto" else {}),
            as_plain(ModelOptions()),
        )
        return {key: value for key, value in own.items() if value != plain[key]}

    def check_libraries(self) -> None:
        if self.quantize and not find_spec("bitsandbytes"):
            raise UserError(
                f"model.quantize={self.quantize} needs bitsandbytes. Run `pip install bitsandbytes`."
            )


@dataclass(frozen=True)
class ModelSource:
    """This says what a run's backbone and tokenizer are made from."""

    pretrained: PretrainedSource
    options: ModelOptions
    bpe: str | None = None  # This is the text of a tokenizer.json that takes the place of the model's.


def train_bpe(splits: Iterable[Iterable[Row]], size: int, causal: bool) -> str:
    """Return the text of a tokenizer.json. Every byte has a token, so no text is ever unknown."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=size,
        min_frequency=2,
        show_progress=False,
        special_tokens=[*BPE_TOKENS.values()],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
    )
    values = (value for rows in splits for row in rows for value in dict.fromkeys([*row.texts, row.label]))
    tokenizer.train_from_iterator((value for value in values if isinstance(value, str)), trainer)
    # A decoder goes on from its input, which therefore has no end.
    end = "" if causal else " </s>"
    tokenizer.post_processor = processors.TemplateProcessing(
        single=f"<s> $A{end}", pair=f"<s> $A </s> $B{end}", special_tokens=[("<s>", 0), ("</s>", 2)]
    )
    return tokenizer.to_str()
