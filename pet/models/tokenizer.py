"""A checkpoint's tokenizer, or one that the run trained, made fit for the task."""

from typing import Any

from tokenizers import Tokenizer, processors
from transformers import AutoTokenizer, PreTrainedTokenizerFast

from pet.models.build import BPE_TOKENS
from pet.models.checkpoint import Checkpoint


def load_tokenizer(checkpoint: Checkpoint, bpe: str | None, pairs: bool) -> Any:
    if bpe:
        return PreTrainedTokenizerFast(
            tokenizer_object=Tokenizer.from_str(bpe),
            model_input_names=["input_ids", "attention_mask"],
            **BPE_TOKENS,
        )
    checkpoint.require_tokenizer()
    tokenizer = AutoTokenizer.from_pretrained(checkpoint.folder, trust_remote_code=checkpoint.runs_code)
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
