"""pet's own heads, for what transformers has no class for: marked spans, and several tasks at once."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from pet.config.schema import Initialiser
from pet.data.batches import Batch
from pet.data.tokens import FIRST_SPAN
from pet.errors import UserError
from pet.models.architectures import describe
from pet.models.head_shape import HeadShape
from pet.models.layout import Layout

_DROPOUT = 0.1


class Head(nn.Module):
    """BERT's pooler and classifier, over the sequence's summary and the mean of each span."""

    def __init__(self, shape: HeadShape, width: int) -> None:
        super().__init__()
        self.spans = shape.spans
        self.dense = nn.Linear((1 + shape.spans) * width, width)
        self.dropout = nn.Dropout(_DROPOUT)
        self.classifier = nn.Linear(width, shape.outputs)

    def forward(self, hidden: Tensor, layout: Layout, batch: Batch, first_token: bool) -> Tensor:
        """`hidden` is at the tokens of `layout`. The summary is the first of them, or else their mean."""
        read = [hidden[layout.starts] if first_token else layout.pad(hidden).sum(1) / layout.sizes[:, None]]
        for number in range(self.spans):
            inside = ((batch.marks & (FIRST_SPAN << number)) > 0)[:, None]
            read.append(layout.pad(hidden * inside).sum(1) / layout.pad(inside).sum(1))
        return self.classifier(self.dropout(self.dense(torch.cat(read, dim=-1)).tanh()))


def replace_head(network: Any, shapes: Sequence[HeadShape]) -> None:
    """Leave the network its backbone, under the same names, and a head for each task in `network.heads`."""
    if network.config.is_encoder_decoder:
        raise UserError(
            f"Marked spans and multi-task runs need an encoder or a decoder, and {network.config.model_type} "
            "is both. Choose another model."
        )
    for name in describe(network).head_modules:
        parent, _, leaf = name.rpartition(".")
        setattr(network.get_submodule(parent), leaf, None)
    network.heads = nn.ModuleList(Head(shape, network.config.hidden_size) for shape in shapes)
    network.forward = network.base_model.__call__


def initialise(layer: nn.Linear, initialiser: Initialiser, std: float) -> None:
    """`std` is that of the model's own normal weights."""
    match initialiser:
        case "xavier":
            nn.init.xavier_uniform_(layer.weight)
        case "kaiming":
            nn.init.kaiming_normal_(layer.weight)
        case "orthogonal":
            nn.init.orthogonal_(layer.weight)
        case "normal":
            nn.init.normal_(layer.weight, std=std)
    if layer.bias is not None:
        nn.init.zeros_(layer.bias)
