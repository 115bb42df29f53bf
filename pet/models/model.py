"""A transformers model as pet sees it: a backbone, a head, layers by role, and two ways forward."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from fnmatch import fnmatchcase
from functools import cached_property
from inspect import signature
from typing import Any

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from pet.config.schema import Precision
from pet.data.batches import Batch
from pet.errors import UserError, did_you_mean
from pet.models.added_rows import AddedRows
from pet.models.architectures import Encoder, Packable, describe
from pet.models.compiling import compiled
from pet.models.fast.matmuls import prepacked, use_onednn_if_faster
from pet.models.head_shape import HeadShape
from pet.models.layout import Layout
from pet.models.masks import without_reading_masks
from pet.models.options import ModelOptions
from pet.models.packing import PackedPass
from pet.models.prompts import prompted
from pet.models.quantization import parameters_in
from pet.models.storage import DTYPES, accept_any_dtype, kept_in_fp32, low_precision_layers, upcast
from pet.pipeline.chain import Chain
from pet.pipeline.stages import Stages

_ATTENTION = ["query", "key", "value", "attention_output"]
# Among the parameters that train under every method, those of added tokens have names that start so.
ADDED = "added_rows"
_USUAL_SPREAD = 0.2  # Of the values in a table of embeddings, at most.


class Model(nn.Module, ABC):
    """What methods, the loop and the hardware need. A subclass turns a batch into logits."""

    def __init__(self, network: Any, tokenizer: Any, shapes: Sequence[HeadShape], max_length: int) -> None:
        super().__init__()
        self.network = network
        self.tokenizer = tokenizer
        self.shapes = shapes  # Of each task's head.
        self.architecture = describe(network)
        self.max_length = max_length  # Of a row's own tokens.
        opening = tokenizer("a", return_special_tokens_mask=True)
        # Only where the tokenizer gives them: GPT-2 takes types too, but adds a word's embedding for each.
        self._takes_types = all(
            "token_type_ids" in names for names in (opening, signature(type(network).forward).parameters)
        )
        # The special token that opens every row, if there is one.
        self.start_token: int | None = opening["input_ids"][0] if opening["special_tokens_mask"][0] else None
        self.added_rows: AddedRows | None = None
        self.packed = False
        self.pads_attention = False  # Whether even the packed pass pads the rows for that one call.
        self.sharded = False
        self.storage = torch.float32  # The type of these layers' frozen parameters, once they are placed.
        self.low_precision_layers: list[nn.Module] = []
        self.stages: Stages | None = None  # In a pipeline.
        self._packed_pass = PackedPass(self.architecture) if isinstance(self.architecture, Packable) else None
        self._call_network: Callable[..., Any] = network.__call__
        # A method may set these.
        self.prompt: Callable[[], Tensor] | None = None  # [tokens, width], to stand before each row
        self.prompt_length = 0  # The tokens that it puts in front of each row, with any start token.
        self.prefix_length = 0  # The positions that keys and values in front of each row take.
        self.padded_because: str | None = None
        self.lr_factors: dict[Tensor, float] = {}  # See `train_like_rows_of`.
        # Both are taken now, before a method adds layers and parameters of its own.
        self.backbone_size = sum(map(parameters_in, self.backbone_parameters().values()))
        self._linear_layers = {
            name: module
            for name, module in network.named_modules()
            if isinstance(module, nn.Linear | Conv1D) and not self.architecture.is_head(name)
            if module is not self.architecture.output_layer
        }
        self._matrices = [
            (module, name)
            for path, module in network.named_modules()
            for name, parameter in module.named_parameters(recurse=False)
            if parameter.dim() > 1 and not self.architecture.is_head(f"{path}.{name}")
        ]

    def hold(self, build: ModelOptions, precision: Precision) -> None:
        """Set the layers up for the type that they will be held in, and for that in which they compute."""
        layers, wide = low_precision_layers(self.architecture), kept_in_fp32(self.network, build)
        self.storage = DTYPES[build.storage(precision)]
        self.low_precision_layers = [
            *dict.fromkeys(m for name, m in layers.items() if not name.endswith(wide))
        ]
        if self.storage != torch.float32 or precision != "fp32":
            accept_any_dtype(dict.fromkeys(layers.values()))
        held = {parameter for layer in self.low_precision_layers for parameter in layer.parameters()}
        upcast(tensor for tensor in (*self.parameters(), *self.buffers()) if tensor not in held)
        if self._packed_pass:
            # Only encoders have kernels that gain by states in fp32.
            linear = [*self._linear_layers.values(), self.architecture.output_layer]
            use_onednn_if_faster(linear, under_autocast=isinstance(self.architecture, Encoder))

    def head_parameters(self) -> dict[str, nn.Parameter]:
        return {name: p for name, p in self.network.named_parameters() if self.architecture.is_head(name)}

    def added_parameters(self) -> dict[str, nn.Parameter]:
        """The embeddings of any added tokens."""
        return dict(self.added_rows.named_parameters(ADDED)) if self.added_rows else {}

    def always_trained(self) -> dict[str, nn.Parameter]:
        """What trains under every method, at the head's rate."""
        return self.head_parameters() | self.added_parameters()

    def head_layers(self) -> dict[str, nn.Linear]:
        """From the backbone outward."""
        modules = self.network.named_modules()
        return {
            name: m for name, m in modules if isinstance(m, nn.Linear) and self.architecture.is_head(name)
        }

    def backbone_parameters(self) -> dict[str, nn.Parameter]:
        """Including any that a method has added."""
        return {name: p for name, p in self.network.named_parameters() if not self.architecture.is_head(name)}

    def pretrained_matrices(self) -> list[nn.Parameter]:
        return [getattr(module, name) for module, name in self._matrices]

    def train_only(self, parameters: Iterable[nn.Parameter]) -> None:
        self.requires_grad_(False)
        for parameter in parameters:
            parameter.requires_grad_(True)

    def train_like_rows_of(self, table: Tensor, parameter: Tensor) -> None:
        """Adam's steps have one size, and T5's embeddings are over a hundred times as large as others'."""
        if not table.is_meta:
            spread = float(table.detach()[:: 1 + len(table) // 1024].float().std())
            self.lr_factors[parameter] = max(1, round(spread / _USUAL_SPREAD))

    def parameters_of(self, modules: Iterable[nn.Module]) -> dict[str, nn.Parameter]:
        """Those of the backbone that lie in these modules."""
        inside = {id(parameter) for module in modules for parameter in module.parameters()}
        return {name: p for name, p in self.backbone_parameters().items() if id(p) in inside}

    def part_of(self, name: str) -> str | None:
        """`embeddings`, `encoder` or `decoder`, by the name of a parameter or of a method's values."""
        return next((part for start, part in self._parts.items() if name.startswith(start)), None)

    @cached_property
    def _parts(self) -> dict[str, str | None]:
        """By the start of a name, from the innermost module outward."""
        architecture = self.architecture
        names = {module: f"{name}." for name, module in self.network.named_modules()}
        tables = [*architecture.embedding_block, *architecture.word_tables, architecture.output_layer]
        starts = [(ADDED, "embeddings"), *((f"{name}.", None) for name in architecture.head_modules)]
        starts += [(names[module], "embeddings") for module in tables if module is not None]
        stacks = {"encoder": architecture.encoder, "decoder": architecture.decoder}
        return dict(starts + [(names[stack], part) for part, stack in stacks.items() if stack is not None])

    def sides(self, layer: str) -> tuple[int, int]:
        """The sizes of a linear layer's input and output."""
        module = self.network.get_submodule(layer)
        return (
            (module.nx, module.nf)
            if isinstance(module, Conv1D)
            else (module.in_features, module.out_features)
        )

    def narrowest_side(self, layers: Iterable[str]) -> int:
        return min(side for layer in layers for side in self.sides(layer))

    def layers_with_role(self, role: str) -> list[str]:
        return self._ending_in(self.architecture.roles[role])

    def find_layers(self, targets: Sequence[str]) -> list[str]:
        """The names of the backbone's linear layers for roles, `attention`, `all`, or endings of names."""
        roles = dict(self.architecture.roles)
        roles["attention"] = [ending for role in _ATTENTION for ending in roles[role]]
        roles["all"] = ["*"]
        found: set[str] = set()
        for target in targets:
            if not (matches := self._ending_in(roles.get(target, [target]))):
                layers = dict.fromkeys(name.rpartition(".")[2] for name in self._linear_layers)
                candidates = [*(role for role in roles if self._ending_in(roles[role])), *layers]
                candidates = list(dict.fromkeys(candidates))
                raise UserError(
                    f"The target '{target}' matches no linear layer of the backbone."
                    f"{did_you_mean(target, candidates)} peft.targets can name {', '.join(candidates)}."
                )
            found.update(matches)
        return [name for name in self._linear_layers if name in found]

    def _ending_in(self, endings: Sequence[str]) -> list[str]:
        patterns = [f"*.{ending}" for ending in endings]
        return [name for name in self._linear_layers if any(fnmatchcase(f".{name}", p) for p in patterns)]

    def checkpoint_activations(self) -> None:
        """From now on, training keeps only each block's input, and computes the rest again."""
        # transformers withholds its cache from a block that it will run twice.
        if self.padded_because or not self.network.supports_gradient_checkpointing:
            reason = self.padded_because or f"{self.network.config.model_type} has none in transformers"
            raise UserError(
                f"train.activation_checkpointing=true, but {reason}. "
                "Use train.micro_batch_size to save memory."
            )
        if self.packed and self._packed_pass:
            self._packed_pass.recomputes = True
        else:
            # Older releases of transformers have only the second name, and newer ones warn of it.
            enable = getattr(self.network, "activation_checkpointing_enable", None)
            (enable or self.network.gradient_checkpointing_enable)({"use_reentrant": False})

    def prepacked(self, tokens: int) -> AbstractContextManager[None]:
        """Trades memory for speed at about so many tokens per batch, unless memory is being saved."""
        if self.packed and self._packed_pass and not (self._packed_pass.recomputes or self.sharded):
            return prepacked(self._linear_layers.values(), tokens)
        return nullcontext()

    def prepare_to_shard(self) -> None:
        self.sharded = True
        if self._packed_pass:
            self._packed_pass.enter_blocks_by_method()

    def as_chain(self) -> Chain:
        if self._packed_pass:
            self._packed_pass.enter_blocks_by_method()
        return Chain(self.architecture)

    def compile_passes(self) -> None:
        if self.packed and self._packed_pass:
            self._packed_pass.compile()
        else:
            self._call_network = compiled(self._call_network)

    def tokens_in(self, rows: Sequence[Sequence[int]]) -> int:
        """Those of a pass over rows whose sequences have these lengths, with any padding."""
        lengths = [length + self.prompt_length for row in rows for length in row]
        return len(lengths) * max(lengths) if self.pads else sum(lengths)

    @property
    def pads(self) -> bool:
        """If so, a step goes through in micro-batches of like length, even if it would fit whole."""
        return not self.packed or self.pads_attention

    def pack(self, packed: bool, device: torch.device, dtype: torch.dtype) -> None:
        """Choose the way forward, for passes on that device in that type."""
        self.packed = packed
        self.pads_attention = bool(packed and self._packed_pass and self._packed_pass.pads(device, dtype))

    def forward(self, batch: Batch) -> Tensor:
        if self.packed:
            return self.packed_logits(batch)
        with nullcontext() if batch.ids.is_cpu else without_reading_masks():
            return self.padded_logits(batch)

    @abstractmethod
    def packed_logits(self, batch: Batch) -> Tensor: ...

    @abstractmethod
    def padded_logits(self, batch: Batch) -> Tensor:
        """The plain path: transformers' own forward pass."""

    @abstractmethod
    def probe(self) -> Batch:
        """A row of a few tokens that this model can take, whatever its task."""

    def vectors(self, batch: Batch) -> Tensor:
        """[sequences, width]: an encoder's first state, a decoder's last, and else the encoder's mean."""
        architecture = self.architecture
        with self._prompted(batch, padded=True) as batch:
            layout = Layout(batch.lengths, batch.ids.device)
            stack = architecture.encoder or architecture.decoder
            states = layout.unpad(stack(**self._padded_inputs(batch, layout)).last_hidden_state)
        if self.network.config.is_encoder_decoder:
            return layout.pad(states).sum(1) / layout.sizes[:, None]
        return states[layout.starts + (layout.sizes - 1) * architecture.is_causal]

    def _padded_inputs(self, batch: Batch, layout: Layout) -> dict[str, Tensor]:
        inputs = {
            "input_ids": layout.pad(batch.ids, self.network.config.pad_token_id),
            "attention_mask": layout.mask.long(),
        }
        return inputs | ({"token_type_ids": layout.pad(batch.types)} if self._takes_types else {})

    def _prompted(self, batch: Batch, padded: bool) -> AbstractContextManager[Batch]:
        if self.prompt is None:
            return nullcontext(batch)
        words = (self.architecture.encoder or self.network).get_input_embeddings()
        return prompted(batch, self.prompt(), words, self.start_token is not None, padded)

    def why_not_packed(self) -> str | None:
        """Why this model can't run packed, as far as that is known without running it."""
        if self._packed_pass is None:
            return f"pet has no padding-free path for the {self.network.config.model_type} architecture"
        return self.padded_because
