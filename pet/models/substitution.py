"""Letting a model compute with a function of a weight in place of the weight itself."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial

from torch import Tensor, nn
from torch.nn.utils import parametrize

Place = tuple[nn.Module, str]
"""A place is a module, and the name under which it holds a parameter."""


def places_of(network: nn.Module, names: Iterable[str]) -> dict[str, list[Place]]:
    """Find where each named parameter is held. A tied one has several places."""
    held: dict[int, list[Place]] = {}
    for module in network.modules():
        for attribute, parameter in module.named_parameters(recurse=False):
            held.setdefault(id(parameter), []).append((module, attribute))
    return {name: held[id(network.get_parameter(name))] for name in names}


def substitute(places: Iterable[Place], function: nn.Module) -> None:
    for module, attribute in places:
        parametrize.register_parametrization(module, attribute, function, unsafe=True)


def restore(places: Iterable[Place]) -> None:
    for module, attribute in places:
        parametrize.remove_parametrizations(module, attribute, leave_parametrized=False)


@contextmanager
def substituted(
    network: nn.Module, names: Iterable[str], function: Callable[[str, Tensor], Tensor]
) -> Iterator[None]:
    """Have the network see `function(name, weight)` for each named weight, as long as this lasts."""
    places = places_of(network, names)
    for name in places:
        substitute(places[name], _Function(partial(function, name)))
    try:
        yield
    finally:
        for name in places:
            restore(places[name])


class _Function(nn.Module):
    def __init__(self, function: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, weight: Tensor) -> Tensor:
        return self.function(weight)
