"""The head of an encoder-decoder. A row is two sequences: its source, and its target."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from pet.errors import UserError
from pet.models.heads.generative import GenerativeHead, is_decoder
from pet.models.pretrained import PretrainedSource

if TYPE_CHECKING:
    from torch import Tensor

    from pet.data.batches import Batch, Examples
    from pet.data.layout import Layout
    from pet.models.forward_pass import ForwardPass


_BOTTLENECK = """
inputs = {"encoder_outputs": model.get_encoder()(**inputs)}
vector = inputs["encoder_outputs"].last_hidden_state[:, 0]  # the text's embedding
inputs["encoder_outputs"].last_hidden_state = vector[:, None]"""


@dataclass(frozen=True, kw_only=True)
class Seq2SeqHead(GenerativeHead):
    bottleneck: bool = False  # If so, the decoder sees only the encoder's first state.
    noise: float = 0.0  # Training hides this share of the encoder's tokens.
    teacher_forcing: float = 1.0  # In training, the decoder gets its own choices for the other tokens.

    peft_task_type = "SEQ_2_SEQ_LM"

    def auto_class(self, config: Any, pretrained: PretrainedSource) -> Any:
        from transformers import AutoModelForSeq2SeqLM

        if config.is_encoder_decoder:
            return AutoModelForSeq2SeqLM
        other = ", or task.kind=causal" if is_decoder(config, pretrained) and not self.bottleneck else ""
        raise UserError(
            f"This task needs an encoder-decoder, and {pretrained.name} is none. "
            f"Use model=t5-small or model=bart-base{other}."
        )

    def attach(self, network: Any, tokenizer: Any) -> None:
        from pet.models.architectures import describe

        if self.teacher_forcing < 1 and not describe(network).is_recurrent:
            raise UserError("task.teacher_forcing below 1 is for model=lstm. Drop or change one.")
        super().attach(network, tokenizer)

    def packed_states(self, passes: ForwardPass, batch: Batch) -> Tensor:
        from pet.models.packing import EncodedSource

        encoder, decoder = passes.packed_passes
        with passes.prompted(self._encoder_inputs(passes, batch)) as sources:
            read = sources.layout.first_tokens if self.bottleneck else None
            source = EncodedSource(encoder(sources, read), read.layout if read else sources.layout)
        before, layout = _before_targets(passes.network, batch)
        inputs = replace(batch, per_token={"input_ids": layout.unpad(before)}, lengths=layout.lengths)
        return decoder(inputs, source=source)

    def padded_logits(self, passes: ForwardPass, batch: Batch) -> Tensor:
        import torch

        before, layout = _before_targets(network := passes.network, batch)
        source = self.prompts(passes, batch)
        if network.training and self.teacher_forcing < 1:
            is_forced = torch.rand(before.shape, device=before.device) < self.teacher_forcing
            states, mask = source["encoder_outputs"].last_hidden_state, source["attention_mask"]
            before = passes.architecture.with_own_choices(before, is_forced, states, mask)
        return passes.logits_at(layout.slots, decoder_input_ids=before, **source)

    def sample_outputs(self, passes: ForwardPass) -> Tensor:
        batch = passes.sample_batch()
        per_token = {**batch.per_token, "is_target": batch.layout.rows}
        return self.logits(passes, replace(batch, per_token=per_token, counts=[2], targets=batch.lengths[1:]))

    def prompts(self, passes: ForwardPass, batch: Batch) -> dict[str, Any]:
        with passes.prompted(self._encoder_inputs(passes, batch), padded=True) as sources:
            inputs = passes.padded_inputs(sources)
            states = passes.architecture.encoder(**inputs).last_hidden_state
        seen = slice(1 if self.bottleneck else None)
        return for_decoder(states[:, seen], inputs["attention_mask"][:, seen])

    def embed(self, passes: ForwardPass, batch: Batch) -> Tensor:
        if self.bottleneck:
            return self.prompts(passes, batch)["encoder_outputs"].last_hidden_state[:, 0]
        return passes.embed(_sources(batch))

    def plain_logits(self, model: Any, tokenizer: Any, examples: Examples) -> Tensor:
        import torch

        logits = []
        for row in (examples.batch([position], model.device) for position in range(len(examples))):
            source, target = row.ids[None].split(row.lengths, dim=1)
            inputs: dict[str, Any] = {"input_ids": source, "attention_mask": torch.ones_like(source)}
            if self.bottleneck:
                inputs = {"encoder_outputs": (model.get_encoder()(**inputs).last_hidden_state[:, :1],)}
            # With labels, peft's AdaLoRA would take itself to be training.
            logits.append(model(**inputs, decoder_input_ids=_decoder_inputs(model, target)).logits[0])
        return torch.cat(logits)

    def usage(self, auto_class: str) -> str:
        return self._usage(further=_BOTTLENECK if self.bottleneck else "")

    def _encoder_inputs(self, passes: ForwardPass, batch: Batch) -> Batch:
        sources = _sources(batch)
        if passes.network.training and self.noise:
            return replace(sources, per_token={"input_ids": self._with_noise(passes, sources.ids)})
        return sources

    def _with_noise(self, passes: ForwardPass, ids: Tensor) -> Tensor:
        """Hide tokens, drawn anew for each step as dropout is. Those that open and end a row stay."""
        import torch

        tokenizer = passes.tokenizer
        fillers = (tokenizer.mask_token_id, tokenizer.unk_token_id, passes.network.config.pad_token_id)
        hidden = torch.rand(ids.shape, device=ids.device) < self.noise
        for frame in {passes.start_token, tokenizer.eos_token_id} - {None}:
            hidden &= ids != frame
        return ids.masked_fill(hidden, next(filler for filler in fillers if filler is not None))


def for_decoder(states: Tensor, mask: Tensor) -> dict[str, Any]:
    from transformers.modeling_outputs import BaseModelOutput

    return {"encoder_outputs": BaseModelOutput(last_hidden_state=states), "attention_mask": mask.long()}


def _before_targets(network: Any, batch: Batch) -> tuple[Tensor, Layout]:
    """Return the decoder's inputs as [rows, targets], and their layout."""
    places, layout = batch.read_targets()
    return _decoder_inputs(network, layout.pad(batch.ids[places], network.config.pad_token_id)), layout


def _decoder_inputs(network: Any, targets: Tensor) -> Tensor:
    """Return the token before each of [rows, targets]. mBART has a way of its own to start."""
    from torch.nn.functional import pad

    if hasattr(network, "prepare_decoder_input_ids_from_labels"):
        return network.prepare_decoder_input_ids_from_labels(labels=targets)
    return pad(targets[:, :-1], (1, 0), value=network.config.decoder_start_token_id)


def _sources(batch: Batch) -> Batch:
    lengths = batch.lengths[::2]
    return batch.select((batch.per_token["is_target"] == 0).nonzero_static(size=sum(lengths))[:, 0], lengths)
