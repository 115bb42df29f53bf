"""What pet needs to know about a transformers model."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import Any, ClassVar, NamedTuple

from torch import Tensor, nn

from pet.config.schema import Pooling
from pet.data.batches import Batch
from pet.data.layout import Layout, Read
from pet.models.architectures.packed_stack import PackedStack

_FUSED = ["c_attn", "query_key_value", "qkv_proj"]  # Each is one layer for query, key and value.


class Stack(NamedTuple):
    """A stack is an encoder or a decoder, in the parts between which a pipeline can cut it."""

    module: nn.Module
    embeddings: Sequence[nn.Module]
    layers: Sequence[nn.Module]
    common: Sequence[nn.Module] = ()  # Every layer needs these besides its own weights.


class Architecture:
    """This describes any model as one opaque block that runs padded, and guesses roles from usual names."""

    pooling: Pooling | None = None  # transformers' own classifier reads this, as far as pet knows.
    # If true, one more block can average the row's states. See `pet.shipping.averaging`.
    can_average = False
    rectifies_head = False  # If true, the activation within the classifier is ReLU or GELU, and not tanh.
    # If true, each row's first position stands for the row, so that pet's own heads read only that.
    reads_first_token = False
    is_gated = False  # If true, its blocks run through `pet.models.fast.gated`.
    is_recurrent = False  # If true, it has `with_own_choices`.
    # Each role lists the endings of the names of its linear layers, as shell patterns.
    roles: ClassVar[Mapping[str, Sequence[str]]] = {
        "query": ["query", "query_proj", "q_proj", "q_lin", "q", *_FUSED],
        "key": ["key", "key_proj", "k_proj", "k_lin", "k", *_FUSED],
        "value": ["value", "value_proj", "v_proj", "v_lin", "v", *_FUSED],
        "attention_output": [
            *("attention.output.dense", "attention.dense", "attn.c_proj"),
            *("o_proj", "out_proj", "out_lin", "o"),
        ],
        "feed_forward_in": [
            *("intermediate.dense", "fc1", "lin1", "c_fc", "gate_proj", "up_proj", "dense_h_to_4h"),
            *("gate_up_proj", "wi", "wi_[01]", "ffn"),
        ],
        "feed_forward_out": [
            *("*[0-9].output.dense", "fc2", "lin2", "mlp.c_proj", "down_proj", "dense_4h_to_h"),
            *("wo", "ffn_output"),
        ],
    }

    def __init__(self, network: Any) -> None:
        self.network = network
        self.base = network.base_model
        self.output_layer = network.get_output_embeddings()  # Only a generative model has one.

    def is_head(self, name: str) -> bool:
        """Say whether the module or parameter of this name is in the head, which includes any pooler.

        A generative model has no head: its output layer is pretrained, and is mostly its word embeddings.
        """
        if self.output_layer is not None:
            return False
        prefix = self.network.base_model_prefix
        return not name.startswith(f"{prefix}.") or name.startswith(f"{prefix}.pooler.")

    @property
    def head_modules(self) -> list[str]:
        """Name the outermost modules of the head that have parameters."""
        modules = dict(self.network.named_children())
        if pooler := getattr(self.base, "pooler", None):
            modules[f"{self.network.base_model_prefix}.pooler"] = pooler
        return [name for name, each in modules.items() if self.is_head(f"{name}.") and [*each.parameters()]]

    @property
    def word_tables(self) -> list[Any]:
        """List the modules that look words up. An encoder-decoder has several, which share their weight."""
        words = self.network.get_input_embeddings()
        stacks = [self.encoder, self.decoder] if self.network.config.is_encoder_decoder else []
        return [*dict.fromkeys([words, *(stack.get_input_embeddings() for stack in stacks)])]

    @property
    def word_weights(self) -> list[nn.Parameter]:
        """List the matrices with a row for each word."""
        modules = [*self.word_tables, *filter(None, [self.output_layer])]
        return [*{id(module.weight): module.weight for module in modules}.values()]

    @property
    def is_causal(self) -> bool:
        """Say whether the model is decoder-only."""
        flags = [module.is_causal for module in self.base.modules() if hasattr(module, "is_causal")]
        return not self.network.config.is_encoder_decoder and bool(flags) and all(flags)

    @property
    def encoder(self) -> Any:
        if self.network.config.is_encoder_decoder:
            return self.base.get_encoder()
        return None if self.is_causal else self.base

    @property
    def decoder(self) -> Any:
        if self.network.config.is_encoder_decoder:
            return self.base.get_decoder()
        return self.base if self.is_causal else None

    @property
    def norms(self) -> list[nn.Module]:
        return [module for module in self.network.modules() if "Norm" in type(module).__name__]

    @property
    def embedding_block(self) -> list[nn.Module]:
        """List the embedding block, or the embedding tables where a model has no such block."""
        if isinstance(block := getattr(self.base, "embeddings", None), nn.Module):
            return [block]
        return [module for module in self.base.modules() if isinstance(module, nn.Embedding)]

    @property
    def units(self) -> list[nn.Module]:
        """List the parts that use only their own weights, so that sharding can gather one at a time."""
        lists = {name: each for name, each in self.base.named_modules() if isinstance(each, nn.ModuleList)}
        outermost = [name for name in lists if not any(name.startswith(f"{other}.") for other in lists)]
        return [block for name in outermost for block in lists[name]]

    @property
    def stacks(self) -> Sequence[Stack]:
        """List the stacks. An opaque model has none, since its layers may depend on each other in any way."""
        return []

    @property
    def packed_stacks(self) -> Sequence[PackedStack]:
        """List the stacks as they run without padding, if they can."""
        return []

    def why_not_packed(self) -> str | None:
        if self.packed_stacks:
            return None
        return f"pet has no padding-free path for the {self.network.config.model_type} architecture"

    def let_any_layer_be_first(self) -> None:
        """Let any layer run without those before it, as the first layer of a pipeline's stage does."""

    def as_layer_output(self, hidden: Tensor) -> Any:
        """Wrap these states in the form that a layer returns them in transformers' own pass."""
        return hidden

    def word_logits(self, hidden: Tensor) -> Tensor:
        """Project a generative model's last states to [tokens, vocabulary]."""
        return self.output_layer(hidden)

    def with_own_choices(self, ids: Tensor, is_forced: Tensor, source: Tensor, mask: Tensor) -> Tensor:
        """Replace each of the decoder's inputs that is not forced by its choice after the inputs so far."""
        raise NotImplementedError

    @property
    def key_shape(self) -> tuple[int, int, int]:
        """Return the layers, heads and head size of one token's keys, in the decoder if there is one."""
        config = self.network.config
        config = config if config.is_encoder_decoder else config.get_text_config()
        if hasattr(config, "decoder_layers"):
            heads = config.decoder_attention_heads
            return config.decoder_layers, heads, config.hidden_size // heads
        heads = getattr(config, "num_key_value_heads", None) or config.num_attention_heads
        size = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
        return getattr(config, "num_decoder_layers", config.num_hidden_layers), heads, size

    @property
    def max_length(self) -> int | None:
        """Read the most positions from the model, because some tokenizers claim 1e30."""
        limit = getattr(self.network.config, "max_position_embeddings", None)
        if limit is None or limit < 1:
            return None
        table = getattr(getattr(self.base, "embeddings", None), "position_embeddings", None)
        padding = getattr(table, "padding_idx", None)
        # RoBERTa and its relatives number positions from one past the padding token.
        return limit if padding is None else limit - padding - 1


class Packable(Architecture, PackedStack, ABC):
    """This describes a model that is one stack, and whose head can follow that without padding."""

    blocks_path: ClassVar[str]  # The base model has its list of blocks at this path.

    @property
    def blocks(self) -> Sequence[Any]:
        return attrgetter(self.blocks_path)(self.base)

    @property
    def units(self) -> list[nn.Module]:
        return [*self.embedding_block, *self.blocks]

    @property
    def stacks(self) -> Sequence[Stack]:
        return [Stack(self.base, self.embedding_block, self.blocks)]

    @property
    def packed_stacks(self) -> Sequence[PackedStack]:
        return [self]

    @abstractmethod
    def read_by_head(self, batch: Batch, layout: Layout) -> Read | None:
        """Select the tokens that the head reads, or return None if it reads them all."""

    @abstractmethod
    def finish(self, hidden: Tensor, layout: Layout) -> Tensor:
        """Turn the last states, at the tokens that the head reads, into logits as [rows, labels]."""


class Encoder(Packable, ABC):
    is_causal = False
    pooling: Pooling = "first"
    reads_first_token = True

    def read_by_head(self, batch: Batch, layout: Layout) -> Read | None:
        return layout.first_tokens


class Decoder(Packable, ABC):
    is_causal = True
    pooling = "last"

    def read_by_head(self, batch: Batch, layout: Layout) -> Read:
        """Select each row's last token that is not the padding token, which a text may spell out."""
        places = layout.pad(layout.positions * (batch.ids != self.network.config.pad_token_id))
        return Read(layout.starts + places.amax(1), layout.first_tokens.layout)

    def finish(self, hidden: Tensor, layout: Layout) -> Tensor:
        return self.network.score(hidden)
