"""Generating text, by pet's greedy search or by any of transformers', and turning its tokens into words."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import cycle, islice, takewhile
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers import GenerationConfig

from pet.data.batches import Batch
from pet.errors import UserError
from pet.models.decoding import GreedySearch, can_decode
from pet.models.forward_pass import ForwardPass
from pet.models.turns import end_of_turn

_TOKEN_KEYS = (
    "bos_token_id",
    "eos_token_id",
    "pad_token_id",
    "decoder_start_token_id",
    "forced_bos_token_id",
)


class Generated(NamedTuple):
    text: str
    ended: bool  # This is false if the text was cut off.


@dataclass
class TextGenerator:
    passes: ForwardPass
    added_tokens: Sequence[str]
    # Processes that must search equally often agree by this on the largest of their numbers.
    agree: Callable[[int], int] = int
    _shared: GreedySearch | None = None

    def config(self, **search: Any) -> GenerationConfig:
        """Combine `search` with the model's special tokens. Its other settings may sample, or ban repeats."""
        tokens = {key: getattr(self.passes.network.generation_config, key) for key in _TOKEN_KEYS}
        return GenerationConfig(**tokens, **{"do_sample": False, **search}, use_cache=True)

    @torch.no_grad()
    def __call__(self, prompts: Mapping[str, Any], **search: Any) -> list[Generated]:
        config, has_encoder = self.config(**search), "encoder_outputs" in prompts
        if (limit := self.passes.architecture.max_length) is not None:
            taken = self.passes.prefix_length + (1 if has_encoder else prompts["attention_mask"].shape[1])
            config.max_new_tokens = max(1, min(config.max_new_tokens, limit - taken))
        rows = self.passes.network.generate(**prompts, generation_config=config)
        given = prompts["input_ids"].shape[1] if "input_ids" in prompts else int(has_encoder)
        return [self._decoded(row, {*config.eos_token_id}) for row in rows[:, given:].tolist()]

    def for_rows(
        self, batch: Batch, prompts: Callable[[Batch], Mapping[str, Any]], **search: Any
    ) -> list[Generated]:
        """Search with transformers, which gives all rows only the room that the longest prompt leaves.

        So a decoder's rows go one at a time if any of them might reach the last position.
        """
        limit, rows, parts = self.passes.architecture.max_length, len(batch.counts), [batch]
        is_cramped = limit is not None and self._reach(batch, search) + self.passes.prefix_length > limit
        if is_cramped and not self.passes.network.config.is_encoder_decoder:
            parts = [*batch.split([1] * rows)]
        turns = islice(cycle(parts), self.agree(len(parts)))
        return [text for part in turns for text in self(prompts(part), **search)][:rows]

    def searches_itself(self, batch: Batch, search: Mapping[str, Any]) -> bool:
        """Say whether a `GreedySearch` does what these settings ask for."""
        return {*search} == {"max_new_tokens"} and can_decode(self.passes, self._reach(batch, search))

    def _reach(self, batch: Batch, search: Mapping[str, Any]) -> int:
        return max(batch.lengths) + self.passes.prompt_length + search["max_new_tokens"]

    @contextmanager
    def sharing_a_search(self) -> Iterator[None]:
        """Let each batch that `begin` gets join the rows that are left of the earlier ones."""
        self._shared = GreedySearch(self.passes)
        try:
            yield
        finally:
            self._shared = None

    def begin(self, batch: Batch, max_new_tokens: int) -> tuple[Tensor, Callable[[], list[Generated]]]:
        """Return the states that predict the rows' targets, and a function that finishes their texts."""
        ends, search = {*self.config().eos_token_id}, self._shared or GreedySearch(self.passes)
        states, written = search.add(batch, max_new_tokens, ends)

        def finish() -> list[Generated]:
            with self.passes.autocast():
                search.run()
            return [self._decoded(row, ends) for row in written]

        return states, finish

    def _decoded(self, ids: list[int], ends: set[int]) -> Generated:
        """Decode up to the first end. Added tokens are not special to the tokenizer, and so stay."""
        tokenizer, kept = self.passes.tokenizer, list(takewhile(lambda token: token not in ends, ids))
        known = [token for token in kept if token < len(tokenizer)]  # A table may have spare rows.
        text = tokenizer.decode(known, skip_special_tokens=True, clean_up_tokenization_spaces=False)
        if self._unspaced:
            text = self._unspaced.sub(r" \1", text)
        return Generated(text.strip(), len(kept) < len(ids))

    @cached_property
    def special_tokens(self) -> list[str]:
        """List those that decoding leaves out, except the unknown token, which stands for text."""
        tokenizer = self.passes.tokenizer
        added = (token.content for token in tokenizer.added_tokens_decoder.values() if token.special)
        return sorted(
            {*tokenizer.all_special_tokens, *added} - ({tokenizer.unk_token} - {tokenizer.eos_token})
        )

    @cached_property
    def _unspaced(self) -> re.Pattern[str] | None:
        """Match the added tokens around which the tokenizer forgets the spaces, as T5's does."""
        tokenizer, tokens = self.passes.tokenizer, sorted(self.added_tokens, key=len, reverse=True)
        lost = [t for t in tokens if f"a{t}" in tokenizer.decode(tokenizer.encode(f"a {t}"))]
        return re.compile(rf"\s*({'|'.join(map(re.escape, lost))})(?: (?=[.,;:!?]|'s\b))?") if lost else None


def special_token_config(network: Any, tokenizer: Any) -> GenerationConfig:
    """Keep only the model's special tokens. A chat model may end its turn with another than its texts."""
    if tokenizer.eos_token_id is None:
        raise UserError("The model's tokenizer has no token that ends a text. Give it an eos_token.")
    ids = {key: getattr(network.generation_config, key) for key in _TOKEN_KEYS}
    own = ids["eos_token_id"] if isinstance(ids["eos_token_id"], list) else [ids["eos_token_id"]]
    turn = end_of_turn(tokenizer)
    ends = dict.fromkeys([tokenizer.eos_token_id, *own, turn and tokenizer.convert_tokens_to_ids(turn)])
    ids |= {
        "eos_token_id": [end for end in ends if end is not None],
        "pad_token_id": network.config.pad_token_id,
    }
    return GenerationConfig(**ids)
