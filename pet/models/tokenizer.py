"""A pretrained model's tokenizer, or one that the run trained, made fit for the task."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from tokenizers import Tokenizer, processors
from transformers import AutoTokenizer, PreTrainedTokenizerFast

from pet.models.added_rows import add_tokens
from pet.models.options import BPE_TOKENS
from pet.models.pretrained import PretrainedSource


@dataclass(frozen=True)
class TokenizerLoader:
    pretrained: PretrainedSource
    bpe: str | None  # This is the text of a tokenizer.json that takes the place of the model's.
    added_tokens: Sequence[str]
    pairs: bool

    @cached_property
    def loaded(self) -> tuple[Any, dict[int, list[int]]]:
        """Return the tokenizer, and for the id of each added token the old tokens that spell it."""
        tokenizer = self._from_bpe(self.bpe) if self.bpe else self._from_pretrained()
        return tokenizer, add_tokens(tokenizer, self.added_tokens)

    def _from_bpe(self, text: str) -> Any:
        names = ["input_ids", "attention_mask"]
        return PreTrainedTokenizerFast(
            tokenizer_object=Tokenizer.from_str(text), model_input_names=names, **BPE_TOKENS
        )

    def _from_pretrained(self) -> Any:
        self.pretrained.require_tokenizer()
        tokenizer = AutoTokenizer.from_pretrained(
            self.pretrained.folder, trust_remote_code=self.pretrained.runs_code
        )
        if self.pairs:
            _keep_pairs_apart(tokenizer)
        if tokenizer.pad_token is None and tokenizer.eos_token:
            tokenizer.pad_token = tokenizer.eos_token
        return tokenizer


def _keep_pairs_apart(tokenizer: Any) -> None:
    """Put an end token between two texts, which most decoders' tokenizers would run together."""
    end = tokenizer.eos_token
    if end and tokenizer.is_fast and not tokenizer.num_special_tokens_to_add(pair=True):
        tokenizer.backend_tokenizer.post_processor = processors.TemplateProcessing(
            single="$A", pair=["$A", end, "$B"], special_tokens=[(end, tokenizer.eos_token_id)]
        )
