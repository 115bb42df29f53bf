"""A decoder's loss, a few tokens at a time, so that the logits of a whole batch never exist."""

from collections.abc import Callable

import torch
from torch import Tensor

from pet.models.forward_pass import ForwardPass

SummedLoss = Callable[[Tensor, Tensor], Tensor]
"""This maps logits as [tokens, vocabulary] and their labels to a sum over those tokens."""

# A chunk has at most so many tokens on a CPU and on a GPU. The GPU's size is not tuned on a card.
_TOKENS = (128, 2048)


def tokens_at_once(gpu: bool, fp16: bool) -> int | None:
    """Return None under fp16, where a gradient that is taken before the loss is scaled would underflow."""
    return None if fp16 else _TOKENS[gpu]


def word_loss(passes: ForwardPass, states: Tensor, labels: Tensor, loss: SummedLoss) -> Tensor:
    """Take each chunk's gradient at once, and return a loss that hands those on to the states."""

    def logits(some: Tensor) -> Tensor:
        with passes.autocast():
            return passes.architecture.word_logits(some).float()

    size = tokens_at_once(not states.is_cpu, passes.dtype == torch.float16)
    # Only the states get a gradient here, so this does not serve an output layer in which anything trains.
    if (
        not size
        or len(states) <= size
        or not states.requires_grad
        or logits(states[:0].detach()).requires_grad
    ):
        return loss(logits(states), labels)
    total, count = states.new_zeros((), dtype=torch.float32), -(-len(states) // size)
    gradients: list[Tensor] = []
    for some, theirs in zip(states.detach().tensor_split(count), labels.tensor_split(count), strict=True):
        part = loss(logits(some.requires_grad_()), theirs)
        gradients += torch.autograd.grad(part, some)
        total += part.detach()
    carrier = (states * torch.cat(gradients)).sum()
    return total + (carrier - carrier.detach())
