"""Heads that generate text. Their logits are [targets, vocabulary], and are computed nowhere else."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from pet.config.schema import Config
from pet.errors import UserError
from pet.models.heads.base import TaskHead
from pet.models.pretrained import PretrainedSource

if TYPE_CHECKING:
    from torch import Tensor

    from pet.data.batches import Batch, Examples
    from pet.models.forward_pass import ForwardPass
    from pet.models.word_loss import SummedLoss


_GENERATING = """\
{inputs}
ids = model.generate(**inputs)[0]{new}
print(tokenizer.decode(ids, skip_special_tokens=True))"""
_CHAT = """\
messages = [{{"role": "user", "content": {text!r}}}]
inputs = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")"""


@dataclass(frozen=True, kw_only=True)
class GenerativeHead(TaskHead):
    """This uses the model's own output layer, and so adds no parameters."""

    example: str  # The model card shows this input.

    generates = True
    pipeline_tag = "text-generation"

    def attach(self, network: Any, tokenizer: Any) -> None:
        from pet.models.generation import special_token_config

        network.generation_config = special_token_config(network, tokenizer)

    def check(self, config: Config) -> None:
        if config.model.head_init:
            raise UserError("model.head_init has no effect: a generative model has no new head. Drop it.")
        if config.train.sampler == "balanced":
            raise UserError("train.sampler=balanced needs classes, and the labels are texts. Use random.")

    @property
    def min_tokens(self) -> int:
        return 4

    @abstractmethod
    def prompts(self, passes: ForwardPass, batch: Batch) -> dict[str, Any]:
        """Return what generation starts from, which owes nothing to the rows' answers."""

    @abstractmethod
    def packed_states(self, passes: ForwardPass, batch: Batch) -> Tensor:
        """Return the last states from which the targets are predicted."""

    @abstractmethod
    def padded_logits(self, passes: ForwardPass, batch: Batch) -> Tensor: ...

    def logits(self, passes: ForwardPass, batch: Batch) -> Tensor:
        if passes.packed:
            return passes.architecture.word_logits(self.packed_states(passes, batch))
        return self.padded_logits(passes, batch)

    def loss(self, passes: ForwardPass, batch: Batch, summed: SummedLoss) -> Tensor:
        """Apply the loss to the targets' logits and tokens. The caller has not entered autocast."""
        from pet.models.word_loss import word_loss

        with passes.autocast():
            found = (self.packed_states if passes.packed else self.padded_logits)(passes, batch)
        labels = batch.ids[batch.target_places]
        return word_loss(passes, found, labels, summed) if passes.packed else summed(found.float(), labels)

    def _usage(self, inputs: str | None = None, further: str = "", new: str = "") -> str:
        inputs = inputs or f'inputs = tokenizer({self.example!r}, return_tensors="pt")'
        return _GENERATING.format(inputs=inputs + further, new=new)


@dataclass(frozen=True, kw_only=True)
class CausalHead(GenerativeHead):
    """This serves a decoder. A row is one sequence, and each target is predicted at the token before it."""

    chat: bool

    peft_task_type = "CAUSAL_LM"

    def auto_class(self, config: Any, pretrained: PretrainedSource) -> Any:
        from transformers import AutoModelForCausalLM

        if is_decoder(config, pretrained):
            return AutoModelForCausalLM
        other = ", or task.kind=seq2seq" if config.is_encoder_decoder else ""
        raise UserError(
            f"task.kind=causal needs a decoder alone, and {pretrained.name} is none. "
            f"Use model=smollm2 or model=gpt2{other}."
        )

    def packed_states(self, passes: ForwardPass, batch: Batch) -> Tensor:
        with passes.prompted(batch) as batch:
            return passes.hidden_states(batch, batch.read_targets(shift=-1))

    def padded_logits(self, passes: ForwardPass, batch: Batch) -> Tensor:
        with passes.prompted(batch) as batch:
            slots = batch.layout.slots[batch.target_places - 1]
            return passes.logits_at(slots, **passes.padded_inputs(batch))

    def sample_outputs(self, passes: ForwardPass) -> Tensor:
        batch = passes.sample_batch()
        per_token = {**batch.per_token, "is_target": batch.layout.positions > 0}
        return self.logits(
            passes, replace(batch, per_token=per_token, targets=[n - 1 for n in batch.lengths])
        )

    def prompts(self, passes: ForwardPass, batch: Batch) -> dict[str, Any]:
        network = passes.network
        with passes.prompted(_questions(batch), padded=False) as batch:
            layout = batch.layout
            if passes.prompt:  # A soft prompt has no ids.
                inputs = {"inputs_embeds": layout.pad_in_front(network.get_input_embeddings()(batch.ids))}
            else:
                inputs = {"input_ids": layout.pad_in_front(batch.ids, network.config.pad_token_id)}
        if passes.edits:
            passes.edits.expect_generation()
        return inputs | {"attention_mask": layout.mask.flip(1).long()}

    def embed(self, passes: ForwardPass, batch: Batch) -> Tensor:
        return passes.embed(_questions(batch))

    def plain_logits(self, model: Any, tokenizer: Any, examples: Examples) -> Tensor:
        return self._plain_logits_of(model, examples.batch(range(len(examples)), model.device))

    def _plain_logits_of(self, model: Any, batch: Batch) -> Tensor:
        import torch

        logits = []
        for ids, flags in zip(
            *(batch.per_token[n].split(batch.lengths) for n in ("input_ids", "is_target")), strict=True
        ):
            output = model(input_ids=ids[None], attention_mask=torch.ones_like(ids[None]))
            # This counts from the end, because peft leaves the logits of a prompt in front.
            logits.append(output.logits[0, flags.nonzero()[:, 0] - 1 - len(ids)])
        return torch.cat(logits)

    def usage(self, auto_class: str) -> str:
        inputs = _CHAT.format(text=self.example) if self.chat else None
        return self._usage(inputs, new='[inputs["input_ids"].shape[1] :]')


def is_decoder(config: Any, pretrained: PretrainedSource) -> bool:
    from transformers import MODEL_FOR_CAUSAL_LM_MAPPING, MODEL_FOR_MASKED_LM_MAPPING

    is_known = type(config) in MODEL_FOR_CAUSAL_LM_MAPPING and type(config) not in MODEL_FOR_MASKED_LM_MAPPING
    return (is_known or pretrained.runs_code) and not config.is_encoder_decoder


def _questions(batch: Batch) -> Batch:
    """Return the rows without their answers."""
    kept = batch.per_token["is_answer"] == 0
    return batch.select(kept, batch.layout.pad(kept).sum(1).tolist())
