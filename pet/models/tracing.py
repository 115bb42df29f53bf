"""A model as a function of padded tensors alone, which can be traced into a graph for any batch shape.

`ForwardPass` works out a batch's layout on the host, and a trace would keep that as constants.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from pet.models.forward_pass import ForwardPass
from pet.models.heads.classification import for_class
from pet.models.model import Model

Inputs = Mapping[str, Tensor]
"""Each is [sequences, tokens], padded on the right."""


class Traceable(nn.Module):
    def __init__(self, model: Model, task_index: int) -> None:
        super().__init__()
        self.model, self._task_index = model, task_index
        types = ["token_type_ids"] if model.passes.takes_types else []
        self._of_network = ["input_ids", "attention_mask", *types]
        self.input_names = [*self._of_network, *model.heads[task_index].further_inputs]

    def forward(self, *tensors: Tensor) -> Tensor:
        passes = self.model.passes
        with _prompted(passes, dict(zip(self.input_names, tensors, strict=True))) as inputs:
            if passes.edits:
                passes.edits.locate_by_mask(inputs["attention_mask"])
            output = passes.call_network(
                **for_class(passes.network, {name: inputs[name] for name in self._of_network})
            )
        return self.model.heads[self._task_index].traced_logits(passes, output, inputs, self._task_index)


@contextmanager
def _prompted(passes: ForwardPass, inputs: Inputs) -> Iterator[Inputs]:
    """Do what `pet.models.prompts` does for a batch."""
    if passes.prompt is None:
        yield inputs
        return
    prompt, added = passes.prompt(), passes.prompt_length
    start = added - len(prompt)

    def substitute(_: nn.Module, __: object, embedded: Tensor) -> Tensor:
        return torch.cat(
            [embedded[:, :start], prompt.expand(embedded.shape[0], -1, -1), embedded[:, added:]], 1
        )

    def longer(name: str, values: Tensor) -> Tensor:
        first = values[:, :1].repeat(1, added)
        return torch.cat([first if name in ("input_ids", "attention_mask") else 0 * first, values], 1)

    with passes.network.get_input_embeddings().register_forward_hook(substitute):
        yield {name: longer(name, values) for name, values in inputs.items()}
