"""Heads with layers of their own, for what transformers has no class for."""

from __future__ import annotations

from abc import abstractmethod
from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from pet.config.schema import Pooling
from pet.errors import UserError
from pet.models.heads.base import TaskHead
from pet.models.pretrained import PretrainedSource

if TYPE_CHECKING:
    from torch import Tensor, nn

    from pet.data.batches import Batch
    from pet.models.forward_pass import ForwardPass


ABSENT_CHOICE = -10_000  # This is the logit of a choice that a row lacks. Any precision can hold it.


@dataclass(frozen=True, kw_only=True)
class ModuleHead(TaskHead):
    """This puts a torch module on the backbone's last hidden states. A subclass only builds that module."""

    @abstractmethod
    def module(self, width: int) -> nn.Module:
        """Build the module that maps `(hidden, batch)` to logits, where `hidden` is [tokens, width]."""

    def attach(self, network: Any, tokenizer: Any) -> None:
        """Leave the network its backbone, under the same names, and a module for each task in `heads`."""
        from torch import nn

        from pet.models.architectures import describe

        if network.config.is_encoder_decoder:
            raise UserError(
                f"This task's head needs an encoder or a decoder, and {network.config.model_type} is both. "
                "Choose another model, or drop any model.pooling."
            )
        if not hasattr(network, "heads"):
            for name in describe(network).head_modules:
                parent, _, leaf = name.rpartition(".")
                setattr(network.get_submodule(parent), leaf, None)
            network.heads, network.forward = nn.ModuleList(), network.base_model.__call__
        network.heads.append(self.module(network.config.hidden_size))

    def in_mixture(self) -> TaskHead:
        return self

    def logits(self, passes: ForwardPass, batch: Batch) -> Tensor:
        with passes.prompted(batch) as batch:
            return passes.network.heads[batch.task_index](passes.hidden_states(batch), batch)

    def sample_outputs(self, passes: ForwardPass) -> Tensor:
        """Stop at the hidden states, because the module may need arrays that made-up rows lack."""
        with passes.prompted(passes.sample_batch()) as batch:
            return passes.hidden_states(batch)


@dataclass(frozen=True, kw_only=True)
class PooledHead(ModuleHead):
    """This applies BERT's pooler and classifier to a sequence's summary and the mean of each span."""

    spans: int = 0
    choices: int = 0

    is_traceable = True

    @property
    def has_probe(self) -> bool:
        return not self.choices

    def module(self, width: int) -> nn.Module:
        from torch import nn

        dense = nn.Linear((1 + self.spans) * width, width)
        classifier = nn.Linear(width, len(self.settings["id2label"]))
        layers = {"dense": dense, "tanh": nn.Tanh(), "dropout": nn.Dropout(0.1), "classifier": classifier}
        return nn.Sequential(OrderedDict(layers))

    def logits(self, passes: ForwardPass, batch: Batch) -> Tensor:
        with passes.prompted(batch) as batch:
            logits = passes.network.heads[batch.task_index](self._features(passes, batch))
        return by_choice(logits, batch, self.choices) if self.choices else logits

    def _features(self, passes: ForwardPass, batch: Batch) -> Tensor:
        import torch

        pooling = _pooling(passes)
        if not self.spans:
            return passes.pooled_states(batch, pooling)
        layout, hidden = batch.layout, passes.hidden_states(batch)
        features = [layout.pool(hidden, pooling)]
        for name in self.further_inputs:
            inside = batch.per_token[name][:, None]
            features.append(layout.pad(hidden * inside).sum(1) / layout.pad(inside).sum(1))
        return torch.cat(features, dim=-1)

    @property
    def further_inputs(self) -> list[str]:
        return [f"in_span_{number}" for number in range(self.spans)]

    def traced_logits(
        self, passes: ForwardPass, output: Any, inputs: Mapping[str, Tensor], task_index: int
    ) -> Tensor:
        import torch

        mask = inputs["attention_mask"]
        counts = mask.cumsum(1)
        read = {"mean": mask, "first": mask * (counts == 1), "last": mask * (counts == counts[:, -1:])}
        flags = (
            each[..., None].float()
            for each in [read[_pooling(passes)], *(inputs[name] for name in self.further_inputs)]
        )
        features = [(output.last_hidden_state * each).sum(1) / each.sum(1) for each in flags]
        return passes.network.heads[task_index](torch.cat(features, dim=-1))

    def from_traced(self, logits: Tensor, batch: Batch) -> Tensor:
        return by_choice(logits, batch, self.choices) if self.choices else logits


@dataclass(frozen=True, kw_only=True)
class LinearHead(PooledHead):
    """This applies one linear layer to the normalised summary, where transformers' head reads another."""

    plain: TaskHead  # It stands in for this head, whose class an export has.

    def auto_class(self, config: Any, pretrained: PretrainedSource) -> Any:
        return self.plain.auto_class(config, pretrained)

    def module(self, width: int) -> nn.Module:
        from torch import nn

        norm, classifier = (
            nn.LayerNorm(width, elementwise_affine=False),
            nn.Linear(width, len(self.settings["id2label"])),
        )
        return nn.Sequential(OrderedDict(norm=norm, dropout=nn.Dropout(0.1), classifier=classifier))


def _pooling(passes: ForwardPass) -> Pooling:
    return passes.pooling or ("first" if passes.architecture.reads_first_token else "mean")


def by_choice(logits: Tensor, batch: Batch, choices: int) -> Tensor:
    """Turn [sequences, 1] into [rows, choices]."""
    from torch.nn.functional import pad

    from pet.data.layout import Layout

    by_row = Layout(batch.counts, logits.device).pad(logits[:, 0], ABSENT_CHOICE)
    return pad(by_row, (0, choices - by_row.shape[1]), value=ABSENT_CHOICE)
