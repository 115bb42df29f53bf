"""How a batch goes through the backbone: packed or padded, in which precision, and with which prompt."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from inspect import signature
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from transformers import masking_utils

from pet.config.schema import Pooling
from pet.data.batches import Batch
from pet.data.layout import Read
from pet.errors import UserError
from pet.models.architectures import Architecture
from pet.models.compiling import compiled
from pet.models.edits import PositionEdits
from pet.models.packing import PackedPass
from pet.models.prompts import prompted


class ForwardPass:
    def __init__(self, architecture: Architecture, tokenizer: Any, pooling: Pooling | None) -> None:
        self.architecture, self.network, self.tokenizer = architecture, architecture.network, tokenizer
        self.call_network: Callable[..., Any] = self.network.__call__
        self.packed, self.pooling = False, pooling
        self.device, self.dtype = torch.device("cpu"), torch.float32  # Matmuls run there, in that type.
        self._pads_attention = False
        opening = tokenizer("a", return_special_tokens_mask=True)
        # GPT-2 takes types that its tokenizer does not give, and adds a word's embedding for each.
        accepted = signature(type(self.network).forward).parameters
        self.takes_types = "token_type_ids" in opening and "token_type_ids" in accepted
        self.start_token: int | None = opening["input_ids"][0] if opening["special_tokens_mask"][0] else None
        # A method may set these five.
        self.prompt: Callable[[], Tensor] | None = None  # It gives [tokens, width] to stand before each row.
        self.prompt_length = 0  # This counts the prompt's tokens, with any start token.
        self.prefix_length = 0  # This counts the positions that keys and values take before each row.
        self.padded_because: str | None = None
        self.edits: PositionEdits | None = None

    @cached_property
    def packed_passes(self) -> list[PackedPass]:
        """Make a pass for each stack. Only the first has any edits."""
        stacks = self.architecture.packed_stacks
        return [PackedPass(stack, None if number else self.edits) for number, stack in enumerate(stacks)]

    @property
    def packed_pass(self) -> PackedPass:
        return self.packed_passes[0]

    def why_not_packed(self) -> str | None:
        """Say why this model can't run packed, as far as that is known without running it."""
        return self.architecture.why_not_packed() or self.padded_because

    def configure(self, packed: bool, device: torch.device, dtype: torch.dtype) -> None:
        self.packed, self.device, self.dtype = packed, device, dtype
        self._pads_attention = packed and any(
            each.pads(device, dtype, self.architecture.key_shape[2]) for each in self.packed_passes
        )

    def checkpoint_activations(self) -> None:
        """Keep only each block's input in training, and compute the rest again."""
        # transformers withholds its cache from a block that it will run twice.
        if self.padded_because or not self.network.supports_gradient_checkpointing:
            reason = self.padded_because or f"{self.network.config.model_type} has none in transformers"
            raise UserError(
                f"train.activation_checkpointing=true, but {reason}. Use train.micro_batch_size instead."
            )
        if self.packed:
            for each in self.packed_passes:
                each.recomputes = True
        else:
            # Older releases of transformers have only the second name, and newer ones warn of it.
            enable = getattr(self.network, "activation_checkpointing_enable", None)
            (enable or self.network.gradient_checkpointing_enable)({"use_reentrant": False})

    def compile(self) -> None:
        if self.packed:
            for each in self.packed_passes:
                each.compile()
        else:
            self.call_network = compiled(self.call_network)

    def expose_blocks(self) -> None:
        """Run each packed block through an attribute of its module, where a strategy can hook it."""
        for each in self.packed_passes:
            each.enter_blocks_by_method()

    @property
    def pads(self) -> bool:
        """Say whether the rows are padded, if only for attention. Rows of like length then go together."""
        return not self.packed or self._pads_attention

    def tokens_in(self, rows: Sequence[Sequence[int]]) -> int:
        """Count the tokens of a pass over rows whose sequences have these lengths, with any padding."""
        if (
            self.pads
            and self.network.config.is_encoder_decoder
            and self.architecture.output_layer is not None
        ):
            return len(rows) * (self.prompt_length + sum(map(max, zip(*rows, strict=True))))
        lengths = [length + self.prompt_length for row in rows for length in row]
        return len(lengths) * max(lengths) if self.pads else sum(lengths)

    def autocast(self) -> AbstractContextManager[Any]:
        is_mixed = self.dtype != torch.float32
        return torch.autocast(self.device.type, self.dtype) if is_mixed else nullcontext()

    def without_reading_masks(self, batch: Batch) -> AbstractContextManager[Any]:
        """Keep transformers from making the host wait for a GPU, to see if a padded pass needs its mask."""
        if self.packed or batch.ids.is_cpu:
            return nullcontext()
        return patch.object(masking_utils, "is_tracing", lambda *_: True)

    def prompted(self, batch: Batch, padded: bool | None = None) -> AbstractContextManager[Batch]:
        """Give the batch with room for any soft prompt, which the model embeds for as long as this lasts."""
        if self.edits:
            self.edits.locate(batch)
        if self.prompt is None:
            return nullcontext(batch)
        words = (self.architecture.encoder or self.network).get_input_embeddings()
        padded = not self.packed if padded is None else padded
        return prompted(batch, self.prompt(), words, self.start_token is not None, padded)

    def hidden_states(self, batch: Batch, read: Read | None = None) -> Tensor:
        """Return the backbone's last states as [tokens, width], at the tokens in `read` or else all."""
        if self.packed:
            return self.packed_pass(batch, read)
        states = batch.layout.unpad(self.call_network(**self.padded_inputs(batch)).last_hidden_state)
        return states[read.tokens] if read else states

    def logits_at(self, slots: Tensor, **inputs: Any) -> Tensor:
        """Run transformers' own pass, and show its output layer only these slots of the flattened batch."""

        def select(_: Any, args: tuple[Tensor]) -> Tensor:
            return args[0].flatten(0, 1).index_select(0, slots)[None]

        with self.architecture.output_layer.register_forward_pre_hook(select):
            return self.call_network(**inputs, use_cache=False).logits[0]

    def pooled_states(self, batch: Batch, pooling: Pooling) -> Tensor:
        """Return the backbone's last states, pooled to [sequences, width]."""
        if pooling == "first":
            return self.hidden_states(batch, batch.layout.first_tokens)
        return batch.layout.pool(self.hidden_states(batch), pooling)

    def embed(self, batch: Batch) -> Tensor:
        """By default, pool an encoder's first state, a decoder's last, or an encoder-decoder's mean."""
        stack = self.architecture.encoder or self.architecture.decoder
        with self.prompted(batch, padded=True) as batch:
            states = batch.layout.unpad(stack(**self.padded_inputs(batch)).last_hidden_state)
        usual: Pooling = "last" if self.architecture.is_causal else "first"
        return batch.layout.pool(
            states, self.pooling or ("mean" if self.network.config.is_encoder_decoder else usual)
        )

    def padded_inputs(self, batch: Batch) -> dict[str, Tensor]:
        ids, mask = batch.layout.pad(batch.ids, self.network.config.pad_token_id), batch.layout.mask.long()
        types = {"token_type_ids": batch.layout.pad(batch.types)} if self.takes_types else {}
        return {"input_ids": ids, "attention_mask": mask, **types}

    def sample_batch(self) -> Batch:
        """Make up two short rows that this model can take. Some heads need each to have an end token."""
        ids, end = [*range(3, 11)], getattr(self.network.config, "eos_token_id", None)
        if isinstance(end, int) and end < self.network.get_input_embeddings().num_embeddings:
            ids = [2 if token == end else token for token in ids]
            ids[2] = ids[-1] = end
        return Batch({"input_ids": torch.tensor(ids, device=self.network.device)}, [3, 5], [1, 1])
