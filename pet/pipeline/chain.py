"""A model as a chain of blocks, of which any stretch can run without the others.

The model's own forward pass does the work, packed or padded, so masks, positions and caches are as ever.
A layer outside the stretch hands its input on, and at each boundary between two blocks a visitor may take
the states out, or put others in.
"""

from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

from torch import Tensor, nn
from transformers import Cache

from pet.data.layout import Read
from pet.errors import UserError
from pet.models.architectures import Architecture, Stack
from pet.models.architectures.packed_stack import select_tokens
from pet.models.forward_pass import ForwardPass
from pet.models.model import Model
from pet.models.packing import BLOCK_ENTRY
from pet.models.placeholders import placeholder


class Block(NamedTuple):
    name: str
    modules: Sequence[nn.Module]

    def parameters(self) -> list[nn.Parameter]:
        return [*dict.fromkeys(parameter for module in self.modules for parameter in module.parameters())]


class Boundary(NamedTuple):
    """A block's output passes here. The next block alone reads it, unless it is an encoder's last."""

    source: int
    last_reader: int

    def crosses(self, cut: int) -> bool:
        """Say whether the states cross the cut, which has the number of the block after it."""
        return self.source < cut <= self.last_reader


Visitor = Callable[[Boundary, Tensor], Tensor]


def blocks_of(architecture: Architecture) -> list[Block]:
    """Return the embeddings and the layers of each stack, and then the head."""
    stacks, network = architecture.stacks, architecture.network
    if not stacks:
        raise UserError(
            f"pet knows the {network.config.model_type} architecture as a single block, which can't be cut "
            "into stages. Use hardware=fsdp."
        )
    blocks: list[Block] = []
    for part, stack in zip(["encoder", "decoder"] if stacks[1:] else [""], stacks, strict=True):
        blocks.append(Block(f"{part}.embeddings".lstrip("."), stack.embeddings))
        blocks += [
            Block(f"{part or 'layer'}.{number}", [layer, *stack.common])
            for number, layer in enumerate(stack.layers)
        ]
        if part == "encoder":
            blocks[-1] = Block(blocks[-1].name, [*blocks[-1].modules, *_last_norms(architecture, stack)])
    head = [*map(network.get_submodule, architecture.head_modules), architecture.output_layer]
    return [*blocks, Block("head", [*_last_norms(architecture, stacks[-1]), *filter(None, head)])]


def block_names(model: Model) -> list[str]:
    return [block.name for block in blocks_of(model.architecture)]


def _last_norms(architecture: Architecture, stack: Stack) -> list[nn.Module]:
    inner = {module for part in (*stack.embeddings, *stack.layers) for module in part.modules()}
    outer = {*stack.module.modules()} - inner
    return [norm for norm in architecture.norms if norm in outer]


class _Ended(Exception):
    """The rest of the pass belongs to another stage."""


class Chain:
    def __init__(self, passes: ForwardPass) -> None:
        """Wrap the model's layers for good. At first all of them run, and nothing visits."""
        passes.expose_blocks()
        architecture = passes.architecture
        self.blocks = blocks_of(architecture)
        self.running: Container[int] = range(len(self.blocks))
        self.visit: Visitor = lambda _, states: states
        self._architecture = architecture
        self._last_layer = len(self.blocks) - 2
        architecture.let_any_layer_be_first()
        number = 0
        for stack in architecture.stacks:
            for place, layer in enumerate(stack.layers):
                self._wrap_layer(layer, number + 1 + place, place)
            number += 1 + len(stack.layers)
            if number <= self._last_layer:
                leave = partial(self._visit_source, Boundary(number - 1, self._last_layer))
                stack.module.register_forward_hook(partial(_leave_encoder, leave))
                for encoder in passes.packed_passes[:1]:
                    encoder.hand_on = leave
        if (output := architecture.output_layer) is not None:
            vars(output)["forward"] = partial(self._project, output.forward, output.out_features)

    def users(self) -> dict[Tensor, list[int]]:
        """Find the blocks that use each parameter. One outside all, such as a prompt, is left out."""
        users: dict[Tensor, list[int]] = {}
        for number, block in enumerate(self.blocks):
            for parameter in block.parameters():
                users.setdefault(parameter, []).append(number)
        return users

    @contextmanager
    def passing(self, running: range, visit: Visitor, end: int) -> Iterator[None]:
        """Have a forward pass run only those blocks, and break off before the block `end`."""

        def visit_or_end(boundary: Boundary, states: Tensor) -> Tensor:
            states = visit(boundary, states)
            if boundary.source + 1 == end:
                raise _Ended
            return states

        before, self.running, self.visit = (self.running, self.visit), running, visit_or_end
        try:
            with suppress(_Ended):
                yield
        finally:
            self.running, self.visit = before

    def _wrap_layer(self, layer: Any, number: int, place: int) -> None:
        if hasattr(layer, BLOCK_ENTRY):
            setattr(
                layer, BLOCK_ENTRY, partial(self._layer, number, getattr(layer, BLOCK_ENTRY), _skip_packed)
            )
        plain = type(layer)

        def call(_: Any, *args: Any, **kwargs: Any) -> Any:
            skip = partial(self._skip_padded, place)
            return self._layer(number, partial(plain.__call__, layer), skip, *args, **kwargs)

        # No hook would do: activation checkpointing lies outside them, and would pass the boundaries twice.
        layer.__class__ = type(plain.__name__, (plain,), {"__call__": call})

    def _layer(
        self,
        number: int,
        run: Callable[..., Any],
        skip: Callable[..., Any],
        hidden: Tensor,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        hidden = self.visit(Boundary(number - 1, number), hidden)
        output = (run if number in self.running else skip)(hidden, *args, **kwargs)
        if number < self._last_layer:
            return output
        boundary = Boundary(number, number + 1)
        return (
            self.visit(boundary, output)
            if isinstance(output, Tensor)
            else (self.visit(boundary, output[0]), *output[1:])
        )

    def _skip_padded(self, place: int, hidden: Tensor, *args: Any, **kwargs: Any) -> Any:
        """Skip a layer, but grow its cache, from which generation reads how far it has come."""
        for cache in (each for each in (*args, *kwargs.values()) if isinstance(each, Cache)):
            blank = hidden.new_zeros(hidden.shape[0], 1, hidden.shape[1], 1)
            getattr(cache, "self_attention_cache", cache).update(blank, blank, place)
        return self._architecture.as_layer_output(hidden)

    def _visit_source(self, boundary: Boundary, states: Tensor) -> Tensor:
        return self.visit(boundary, states)

    def _project(self, run: Callable[[Tensor], Tensor], words: int, states: Tensor) -> Tensor:
        is_own = len(self.blocks) - 1 in self.running
        return run(states) if is_own else placeholder([*states.shape[:-1], words], states.device)


def _leave_encoder(visit: Callable[[Tensor], Tensor], _: nn.Module, __: Any, output: Any) -> None:
    output.last_hidden_state = visit(output.last_hidden_state)


def _skip_packed(hidden: Tensor, _: object, read: Read | None, *__: object) -> Tensor:
    return select_tokens(hidden, read.tokens if read else None)
