"""What decoders and encoder-decoders have in common: logits at the targets, and the search for a text."""

import re
from abc import ABC, abstractmethod
from functools import cached_property
from itertools import takewhile
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers import GenerationConfig

from pet.data.batches import Batch
from pet.models.head_shape import GenerationSettings
from pet.models.model import Model


class Generated(NamedTuple):
    text: str
    ended: bool  # False if it was cut off.


class Writer(Model, ABC):
    @abstractmethod
    def write(self, batch: Batch, search: GenerationSettings) -> list[Generated]:
        """A text for each row, which owes nothing to the row's answer."""

    def generation_config(self, search: GenerationSettings) -> GenerationConfig:
        """Of a checkpoint's own, only the special tokens count: it may ask to sample, or ban repeats."""
        own = self.network.generation_config
        beams = {"num_beams": search.beams, "length_penalty": search.length_penalty}
        return GenerationConfig(
            **{key: getattr(own, key) for key in TOKEN_KEYS},
            **(beams if search.beams > 1 else {}),
            max_new_tokens=search.max_new_tokens or self.max_length,
            do_sample=False,
            use_cache=True,
        )

    def _logits_at(self, slots: Tensor, **inputs: Any) -> Tensor:
        """transformers' own pass, whose output layer sees only these slots of the flattened batch."""

        def narrow(_: Any, args: tuple[Tensor]) -> Tensor:
            return args[0].flatten(0, 1).index_select(0, slots)[None]

        with self.architecture.output_layer.register_forward_pre_hook(narrow):
            return self._call_network(**inputs, use_cache=False).logits[0]

    @torch.no_grad()
    def _generate(self, search: GenerationSettings, taken: int, **inputs: Any) -> list[Generated]:
        """`taken` is the number of positions that the decoder's own input fills."""
        config = self.generation_config(search)
        if (limit := self.architecture.max_length) is not None:
            config.max_new_tokens = max(1, min(config.max_new_tokens, limit - taken - self.prefix_length))
        # A sharded pass needs every process, also one whose rows have ended.
        rows = self.network.generate(**inputs, generation_config=config, synced_gpus=self.sharded)
        given = inputs["input_ids"].shape[1] if "input_ids" in inputs else int("encoder_outputs" in inputs)
        return [self._written(row, {*config.eos_token_id}) for row in rows[:, given:].tolist()]

    def _written(self, ids: list[int], ends: set[int]) -> Generated:
        """Added tokens are no special ones to the tokenizer, and so stay in the text."""
        kept = list(takewhile(lambda token: token not in ends, ids))
        known = [token for token in kept if token < len(self.tokenizer)]  # A table may have spare rows.
        text = self.tokenizer.decode(known, skip_special_tokens=True, clean_up_tokenization_spaces=False)
        if self._unspaced:
            text = self._unspaced.sub(r" \1", text)
        return Generated(text.strip(), len(kept) < len(ids))

    @cached_property
    def special_tokens(self) -> list[str]:
        """Those that decoding leaves out, but for the unknown token, which stands for text."""
        added = self.tokenizer.added_tokens_decoder.values()
        special = {*self.tokenizer.all_special_tokens, *(token.content for token in added if token.special)}
        return sorted(special - ({self.tokenizer.unk_token} - {self.tokenizer.eos_token}))

    @cached_property
    def _unspaced(self) -> re.Pattern[str] | None:
        """T5's tokenizer forgets the spaces around an added token. They are then set as around a word."""
        tokenizer, ids = self.tokenizer, self.added_rows.ids.tolist() if self.added_rows else []
        tokens = sorted(tokenizer.convert_ids_to_tokens(ids), key=len, reverse=True)
        lost = [t for t in tokens if f"a{t}" in tokenizer.decode(tokenizer.encode(f"a {t}"))]
        return re.compile(rf"\s*({'|'.join(map(re.escape, lost))})(?: (?=[.,;:!?]|'s\b))?") if lost else None


TOKEN_KEYS = ("bos_token_id", "eos_token_id", "pad_token_id", "decoder_start_token_id", "forced_bos_token_id")
