"""Heads with logits at every token: transformers' own for tagging and for extracting answers."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar

from pet.config.schema import Config
from pet.errors import UserError
from pet.models.heads.base import TaskHead
from pet.models.heads.generative import is_decoder
from pet.models.heads.modules import ModuleHead
from pet.models.pretrained import PretrainedSource

if TYPE_CHECKING:
    from torch import Tensor, nn

    from pet.data.batches import Batch, Examples
    from pet.models.forward_pass import ForwardPass

_TAGGING = """\
inputs = tokenizer("Ada Lovelace was born in London.", truncation=True, return_tensors="pt")
tokens = inputs.tokens()
tags = model(**inputs).logits[0, -len(tokens) :].argmax(-1).tolist()
print([(token, config.id2label[tag]) for token, tag in zip(tokens, tags)])"""
_ANSWERING = """\
context = "Ada Lovelace was born in London."
inputs = tokenizer("Where was she born?", context, truncation="only_second", return_tensors="pt")
outputs, sides = model(**inputs), inputs.sequence_ids()
inside = [place for place, side in enumerate(sides) if side == 1]
starts, ends = (logits[0, -len(sides) :][inside] for logits in (outputs.start_logits, outputs.end_logits))
first, last = divmod((starts.exp()[:, None] * ends.exp()).triu().argmax().item(), len(inside))
print(context[inputs.token_to_chars(inside[first]).start : inputs.token_to_chars(inside[last]).end])"""


@dataclass(frozen=True, kw_only=True)
class TokenHead(TaskHead):
    """Its logits are [tokens, outputs], for all tokens of the batch."""

    # These name transformers' auto class, and its table of the configs that it serves.
    auto_name: ClassVar[str]
    mapping_name: ClassVar[str]
    is_traceable = scores_tokens = True

    def auto_class(self, config: Any, pretrained: PretrainedSource) -> Any:
        import transformers

        known = getattr(transformers, self.mapping_name)
        if config.is_encoder_decoder or not (type(config) in known or pretrained.runs_code):
            raise UserError(
                f"pet has no head for {self.pipeline_tag} on {pretrained.name}. "
                "Use an encoder, such as model=roberta-base."
            )
        return getattr(transformers, self.auto_name)

    def in_mixture(self) -> TaskHead:
        return _TokenLayer(settings=self.settings, pairs=self.pairs)

    def check(self, config: Config) -> None:
        if config.train.sampler == "balanced" and not config.task.tasks:
            raise UserError("train.sampler=balanced needs one class for each row. Use random.")

    def logits(self, passes: ForwardPass, batch: Batch) -> Tensor:
        from torch import nn

        with _prompted(passes, batch) as (batch, own):
            if not passes.packed:
                return batch.layout.unpad(self._of(passes.call_network(**passes.padded_inputs(batch))))[own]
            hidden = passes.hidden_states(batch)[own]
        layers = [layer for layer in passes.network.children() if layer is not passes.architecture.base]
        # Some classes list their dropout after the linear layer, which they all apply last.
        for layer in sorted(layers, key=lambda layer: isinstance(layer, nn.Linear)):
            hidden = layer(hidden)
        return hidden

    def plain_logits(self, model: Any, tokenizer: Any, examples: Examples) -> Tensor:
        import torch

        batch, logits = examples.batch(range(len(examples)), model.device), []
        columns = {
            name: batch.per_token[name] for name in tokenizer.model_input_names if name in batch.per_token
        }
        for window in zip(*(column.split(batch.lengths) for column in columns.values()), strict=True):
            inputs = {name: values[None] for name, values in zip(columns, window, strict=True)}
            output = model(**inputs, attention_mask=torch.ones_like(inputs["input_ids"]))
            logits.append(self._of(output)[0, -len(window[0]) :])  # peft leaves those of a prompt in front.
        return torch.cat(logits)

    def traced_logits(
        self, passes: ForwardPass, output: Any, inputs: Mapping[str, Tensor], task_index: int
    ) -> Tensor:
        return self._of(output)[:, passes.prompt_length :]

    def _of(self, output: Any) -> Tensor:
        return output.logits


@dataclass(frozen=True, kw_only=True)
class TaggingHead(TokenHead):
    auto_name, mapping_name = "AutoModelForTokenClassification", "MODEL_FOR_TOKEN_CLASSIFICATION_MAPPING"
    pipeline_tag = "token-classification"
    peft_task_type = "TOKEN_CLS"

    def usage(self, auto_class: str) -> str:
        return _TAGGING

    def pipeline_call(self) -> tuple[str, Any]:
        return 'aggregation_strategy="simple", stride=8', "Ada Lovelace was born in London."


@dataclass(frozen=True, kw_only=True)
class AnswerHead(TokenHead):
    """It has a logit for an answer's start, and one for its end."""

    auto_name, mapping_name = "AutoModelForQuestionAnswering", "MODEL_FOR_QUESTION_ANSWERING_MAPPING"
    pipeline_tag = "question-answering"
    peft_task_type = "QUESTION_ANS"

    def auto_class(self, config: Any, pretrained: PretrainedSource) -> Any:
        if is_decoder(config, pretrained) and not pretrained.runs_code:
            raise UserError(
                f"{pretrained.name} is a decoder, whose tokens can't see what follows them. "
                "Use an encoder such as model=roberta-base, or task.kind=causal to write the answers."
            )
        return super().auto_class(config, pretrained)

    def usage(self, auto_class: str) -> str:
        return _ANSWERING

    def _of(self, output: Any) -> Tensor:
        import torch

        return torch.stack([output.start_logits, output.end_logits], dim=-1)


@dataclass(frozen=True, kw_only=True)
class _TokenLayer(ModuleHead):
    """This stands in for a token head in a multi-task run."""

    is_traceable = scores_tokens = True

    def module(self, width: int) -> nn.Module:
        from torch import nn

        return nn.Sequential(nn.Dropout(0.1), nn.Linear(width, len(self.settings["id2label"])))

    def logits(self, passes: ForwardPass, batch: Batch) -> Tensor:
        with _prompted(passes, batch) as (batch, own):
            return passes.network.heads[batch.task_index](passes.hidden_states(batch)[own])

    def traced_logits(
        self, passes: ForwardPass, output: Any, inputs: Mapping[str, Tensor], task_index: int
    ) -> Tensor:
        return passes.network.heads[task_index](output.last_hidden_state[:, passes.prompt_length :])


@contextmanager
def _prompted(passes: ForwardPass, batch: Batch) -> Iterator[tuple[Batch, Tensor | slice]]:
    """Give the batch with any soft prompt, and the places of its own tokens in that."""
    import torch

    if passes.prompt:
        batch = replace(batch, per_token={**batch.per_token, "is_own": torch.ones_like(batch.ids)})
    with passes.prompted(batch) as longer:
        if longer is batch:
            yield batch, slice(None)
        else:
            yield longer, torch.nonzero_static(longer.per_token["is_own"], size=len(batch.ids))[:, 0]
