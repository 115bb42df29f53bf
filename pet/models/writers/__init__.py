"""Models that write text. Their logits are [targets, vocabulary], and are computed nowhere else."""

from pet.models.writers.causal import Causal
from pet.models.writers.encoder_decoder import EncoderDecoder
from pet.models.writers.writer import Generated, Writer

__all__ = ["Causal", "EncoderDecoder", "Generated", "Writer"]
