"""Soft prompts in a batch: each row gets placeholder tokens, whose word embeddings are then replaced.

A row `[CLS] text` becomes `[CLS] prompt [CLS] text`. So the head still reads the real start token at the
first position, and peft, which can only put vectors in front of a row, can run the same model.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import torch
from torch import Tensor, nn

from pet.data.batches import Batch
from pet.data.layout import Layout


@contextmanager
def prompted(
    batch: Batch, prompt: Tensor, words: nn.Module, after_start: bool, padded: bool
) -> Iterator[Batch]:
    """Give the longer batch. For as long as this lasts, `words` embeds its placeholders as `prompt`."""
    added = len(prompt) + after_start
    long = Layout([length + added for length in batch.lengths], batch.ids.device)
    # Each placeholder repeats its row's first token, which no model takes for padding.
    source = batch.layout.starts[long.rows] + (long.positions - added).clamp(min=0)
    in_front = long.positions < added
    virtual = in_front & (long.positions >= after_start)
    slots = (long.positions - int(after_start)).clamp(0, len(prompt) - 1)
    if padded:
        virtual, slots = long.pad(virtual), long.pad(slots)

    def substitute(_: nn.Module, __: object, embedded: Tensor) -> Tensor:
        vectors = nn.functional.embedding(slots, prompt.to(embedded.dtype))
        return torch.where(virtual[..., None], vectors, embedded)

    with words.register_forward_hook(substitute):
        per_token = {
            name: flat[source] * ~in_front for name, flat in batch.per_token.items() if name != "input_ids"
        }
        yield replace(batch, per_token=per_token | {"input_ids": batch.ids[source]}, lengths=long.lengths)
