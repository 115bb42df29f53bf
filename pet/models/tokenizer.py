"""A checkpoint's tokenizer, or one that the run trained, made fit for the task."""

from typing import Any

from tokenizers import Tokenizer, processors
from transformers import AutoTokenizer, PreTrainedTokenizerFast

from pet.models.options import BPE_TOKENS
from pet.models.pretrained import PretrainedSource


def load_tokenizer(pretrained: PretrainedSource, bpe: str | None, pairs: bool) -> Any:
    if bpe:
        return PreTrainedTokenizerFast(
            tokenizer_object=Tokenizer.from_str(bpe),
            model_input_names=["input_ids", "attention_mask"],
            **BPE_TOKENS,
        )
    pretrained.require_tokenizer()
    tokenizer = AutoTokenizer.from_pretrained(pretrained.folder, trust_remote_code=pretrained.runs_code)
    if pairs:
        _keep_pairs_apart(tokenizer)
    if tokenizer.pad_token is None and tokenizer.eos_token:
        tokenizer.pad_token = tokenizer.eos_token
    return tokenizer


def _keep_pairs_apart(tokenizer: Any) -> None:
    """Most decoders' tokenizers would run two texts together, so that no model could tell where one ends."""
    end = tokenizer.eos_token
    if end and tokenizer.is_fast and not tokenizer.num_special_tokens_to_add(pair=True):
        tokenizer.backend_tokenizer.post_processor = processors.TemplateProcessing(
            single="$A", pair=["$A", end, "$B"], special_tokens=[(end, tokenizer.eos_token_id)]
        )
