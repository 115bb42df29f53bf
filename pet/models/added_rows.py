"""The embeddings of added tokens, as parameters of their own beside a table that may be frozen.

Hooks put them in the place of the table's rows, in the lookups and in the output layer. So their gradient
and their optimizer state have their own size, and no method has to know of them.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from pet.models.architectures import Architecture


class AddedRows(nn.Module):
    ids: Tensor

    def __init__(self, architecture: Architecture, spellings: Mapping[int, Sequence[int]]) -> None:
        """Start each token as the mean of the rows of the old tokens that spell it."""
        super().__init__()
        weights = architecture.word_weights
        self._architecture = architecture
        self.register_buffer("ids", torch.tensor([*spellings], device=weights[0].device), persistent=False)
        # One tensor if the output layer is tied to the embeddings, and else one for each.
        self.rows = nn.ParameterList(
            torch.stack([weight.detach()[[*pieces]].float().mean(0) for pieces in spellings.values()])
            for weight in weights
        )
        self._hooks = [table.register_forward_hook(self._look_up) for table in architecture.word_tables]
        if architecture.output_layer is not None:
            self._hooks.append(architecture.output_layer.register_forward_hook(self._score))

    @torch.no_grad()
    def merge(self) -> None:
        """Write the rows into the tables, and leave a plain model."""
        for weight, rows in zip(self._architecture.word_weights, self.rows, strict=True):
            weight[self.ids] = rows.to(weight.dtype)
        for hook in self._hooks:
            hook.remove()

    def _look_up(self, table: nn.Module, args: tuple[Tensor], embedded: Tensor) -> Tensor:
        is_added, slots = (args[0][..., None] == self.ids).max(-1)
        # BART's and Gemma's tables scale what they look up.
        own = nn.functional.embedding(slots, self.rows[0]) * getattr(table, "embed_scale", 1.0)
        return torch.where(is_added[..., None], own, embedded)

    def _score(self, layer: Any, args: tuple[Tensor], logits: Tensor) -> Tensor:
        own = nn.functional.linear(
            args[0], self.rows[-1], None if layer.bias is None else layer.bias[self.ids]
        )
        return logits.index_copy(-1, self.ids, own.to(logits.dtype))


def add_tokens(tokenizer: Any, tokens: Sequence[str]) -> dict[int, list[int]]:
    """Add the tokens, and return by each one's id the old tokens that spell it: `<x_need>` as `x need`."""
    from tokenizers import AddedToken

    known, spellings = tokenizer.get_vocab() if tokens else {}, []
    for token in tokens:
        words = " ".join(re.findall(r"[^\W_]+", token)) or token
        pieces = tokenizer(f" {words}", add_special_tokens=False)["input_ids"]
        spellings.append([known[token]] if token in known else pieces or [0])
    # Not `special`, which decoding would drop. One that is a word must not be found inside other words.
    tokenizer.add_tokens(
        [
            AddedToken(token, single_word=token.isalnum(), normalized=False, special=False)
            for token in tokens
            if token not in tokenizer.all_special_tokens
        ]
    )
    return dict(zip(tokenizer.convert_tokens_to_ids([*tokens]), spellings, strict=True))


def make_room(network: Any, size: int) -> None:
    """Grow the table to so many tokens, unless it has spare rows. What the new rows hold does not count."""
    words, output = network.get_input_embeddings(), network.get_output_embeddings()
    if size > words.num_embeddings:
        # Flan-T5's config claims a tie that its weights lack, and resizing would make it true.
        if output is not None and output.weight is not words.weight:
            network.config.tie_word_embeddings = False
        with torch.random.fork_rng(devices=[]):
            network.resize_token_embeddings(size, mean_resizing=False)
