"""A decoder alone. A row is one sequence, and each target is predicted at the token before it."""

from dataclasses import replace

import torch
from torch import Tensor

from pet.data.batches import Batch
from pet.data.tokens import ANSWER, TARGET
from pet.models.architectures import Decoder, Read
from pet.models.head_shape import GenerationSettings
from pet.models.layout import Layout
from pet.models.writers.writer import Generated, Writer


class Causal(Writer):
    def packed_logits(self, batch: Batch) -> Tensor:
        assert self._packed_pass
        assert isinstance(self.architecture, Decoder)
        with self._prompted(batch, padded=False) as batch:
            device = batch.ids.device
            read = Read(batch.target_places - 1, Layout(batch.targets, device))
            return self.architecture.word_logits(
                self._packed_pass(batch, Layout(batch.lengths, device), read)
            )

    def padded_logits(self, batch: Batch) -> Tensor:
        with self._prompted(batch, padded=True) as batch:
            layout = Layout(batch.lengths, batch.ids.device)
            return self._logits_at(
                layout.slots[batch.target_places - 1], **self._padded_inputs(batch, layout)
            )

    def write(self, batch: Batch, search: GenerationSettings) -> list[Generated]:
        with self._prompted(_questions(batch), padded=False) as batch:
            layout = Layout(batch.lengths, batch.ids.device)
            # A soft prompt has no ids.
            name, flat = (
                ("inputs_embeds", self.network.get_input_embeddings()(batch.ids))
                if self.prompt
                else ("input_ids", batch.ids)
            )
        inputs = {
            name: layout.pad_in_front(flat, 0 if self.prompt else self.network.config.pad_token_id),
            "attention_mask": layout.mask.flip(1).long(),
        }
        return self._generate(search, max(batch.lengths), **inputs)

    def vectors(self, batch: Batch) -> Tensor:
        return super().vectors(_questions(batch))

    def probe(self) -> Batch:
        ids = torch.arange(3, 6, device=self.network.device)
        return Batch(ids, 0 * ids, (ids > 3) * TARGET, [3], [1], None, targets=[2])


def _questions(batch: Batch) -> Batch:
    """The rows without their answers."""
    kept = (batch.marks & ANSWER) == 0
    lengths = Layout(batch.lengths, batch.ids.device).pad(kept).sum(1).tolist()
    return replace(
        batch, ids=batch.ids[kept], types=batch.types[kept], marks=batch.marks[kept], lengths=lengths
    )
