"""A model with a head: from a batch to [rows, outputs]."""

import torch
from torch import Tensor, nn

from pet.data.batches import Batch
from pet.models.head_shape import are_own
from pet.models.layout import Layout
from pet.models.model import Model

_ABSENT = -10_000  # The logit of a choice that a row lacks. Any precision can hold it.


class Classifier(Model):
    def packed_logits(self, batch: Batch) -> Tensor:
        assert self._packed_pass
        stack, own = self._packed_pass.stack, are_own(self.shapes)
        with self._prompted(batch, padded=False) as batch:
            layout = Layout(batch.lengths, batch.ids.device)
            whole = own and (self.shapes[batch.part].spans > 0 or not stack.reads_first_token)
            read = None if whole else stack.read_by_head(batch, layout)
            hidden, layout = self._packed_pass(batch, layout, read), read.layout if read else layout
            if own:
                return self._own_logits(hidden, layout, batch)
            return self._by_row(stack.finish(hidden, layout), batch)

    def padded_logits(self, batch: Batch) -> Tensor:
        with self._prompted(batch, padded=True) as batch:
            layout = Layout(batch.lengths, batch.ids.device)
            inputs = self._padded_inputs(batch, layout)
            if are_own(self.shapes):
                hidden = self._call_network(**inputs).last_hidden_state
                return self._own_logits(layout.unpad(hidden), layout, batch)
            if type(self.network).__name__.endswith("ForMultipleChoice"):
                # As rows of one choice each, since rows may differ in how many they have.
                inputs = {name: tensor[:, None] for name, tensor in inputs.items()}
            return self._by_row(self._call_network(**inputs).logits, batch)

    def probe(self) -> Batch:
        """Each token is in every span that the head may read."""
        ids = torch.arange(3, 6, device=self.network.device)
        if isinstance(end := getattr(self.network.config, "eos_token_id", None), int):
            ids[-1] = end
        return Batch(ids, 0 * ids, torch.full_like(ids, -1), [3], [1], None)

    def _own_logits(self, hidden: Tensor, layout: Layout, batch: Batch) -> Tensor:
        head = self.network.heads[batch.part]
        return self._by_row(head(hidden, layout, batch, self.architecture.reads_first_token), batch)

    def _by_row(self, logits: Tensor, batch: Batch) -> Tensor:
        """From [sequences, 1] to [rows, choices], for a task that has choices."""
        if not (choices := self.shapes[batch.part].choices):
            return logits
        by_row = Layout(batch.counts, logits.device).pad(logits[:, 0], _ABSENT)
        return nn.functional.pad(by_row, (0, choices - by_row.shape[1]), value=_ABSENT)
