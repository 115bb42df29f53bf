"""An encoder and a decoder. A row is two sequences: its source, and its target."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from transformers.modeling_outputs import BaseModelOutput

from pet.data.batches import Batch
from pet.data.tokens import TARGET
from pet.models.head_shape import GenerationSettings, Writing
from pet.models.layout import Layout
from pet.models.writers.writer import Generated, Writer


class EncoderDecoder(Writer):
    def tokens_in(self, rows: Sequence[Sequence[int]]) -> int:
        return len(rows) * (self.prompt_length + sum(map(max, zip(*rows, strict=True))))

    def packed_logits(self, batch: Batch) -> Tensor:
        raise NotImplementedError("An encoder-decoder runs padded.")

    def padded_logits(self, batch: Batch) -> Tensor:
        layout = Layout(batch.targets, batch.ids.device)
        targets = layout.pad(batch.ids[batch.target_places], self.network.config.pad_token_id)
        before = decoder_inputs(self.network, targets)
        return self._logits_at(layout.slots, decoder_input_ids=before, **self._encoded(batch))

    def write(self, batch: Batch, search: GenerationSettings) -> list[Generated]:
        return self._generate(search, 1, **self._encoded(batch))

    def vectors(self, batch: Batch) -> Tensor:
        if self._writing(batch).bottleneck:
            return self._encoded(batch)["encoder_outputs"].last_hidden_state[:, 0]
        return super().vectors(_sources(batch))

    def write_from(self, vectors: Tensor, search: GenerationSettings) -> list[Generated]:
        """The inverse of `vectors`, as far as a model with a bottleneck has learnt it."""
        return self._generate(search, 1, **_for_decoder(vectors[:, None], torch.ones_like(vectors[:, :1])))

    def probe(self) -> Batch:
        ids = torch.arange(3, 7, device=self.network.device)
        return Batch(ids, 0 * ids, (ids > 4) * TARGET, [2, 2], [2], None, targets=[2])

    def _writing(self, batch: Batch) -> Writing:
        writing = self.shapes[batch.part].writing
        assert writing
        return writing

    def _encoded(self, batch: Batch) -> dict[str, Any]:
        writing, sources = self._writing(batch), _sources(batch)
        if self.training and writing.noise:
            sources = replace(sources, ids=self._with_noise(sources.ids, writing.noise))
        with self._prompted(sources, padded=True) as sources:
            inputs = self._padded_inputs(sources, Layout(sources.lengths, sources.ids.device))
            states = self.architecture.encoder(**inputs).last_hidden_state
        seen = slice(1 if writing.bottleneck else None)
        return _for_decoder(states[:, seen], inputs["attention_mask"][:, seen])

    def _with_noise(self, ids: Tensor, share: float) -> Tensor:
        """Drawn as dropout is, and so anew for each step. The tokens that open and end a row stay."""
        tokenizer = self.tokenizer
        marks = (tokenizer.mask_token_id, tokenizer.unk_token_id, self.network.config.pad_token_id)
        hidden = torch.rand(ids.shape, device=ids.device) < share
        for frame in {self.start_token, tokenizer.eos_token_id} - {None}:
            hidden &= ids != frame
        return ids.masked_fill(hidden, next(mark for mark in marks if mark is not None))


def decoder_inputs(network: Any, targets: Tensor) -> Tensor:
    """For each of [rows, targets], the token before it. mBART has a way of its own to start."""
    if hasattr(network, "prepare_decoder_input_ids_from_labels"):
        return network.prepare_decoder_input_ids_from_labels(labels=targets)
    return torch.nn.functional.pad(targets[:, :-1], (1, 0), value=network.config.decoder_start_token_id)


def _sources(batch: Batch) -> Batch:
    lengths = batch.lengths[::2]
    places = torch.nonzero_static((batch.marks & TARGET) == 0, size=sum(lengths))[:, 0]
    ids, types, marks = (flat[places] for flat in (batch.ids, batch.types, batch.marks))
    return Batch(ids, types, marks, lengths, [1] * len(lengths), None, batch.part)


def _for_decoder(states: Tensor, mask: Tensor) -> dict[str, Any]:
    return {"encoder_outputs": BaseModelOutput(last_hidden_state=states), "attention_mask": mask.long()}
