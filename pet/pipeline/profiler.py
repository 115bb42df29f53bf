"""Timing each block of a model on real batches, forward and backward.

A block goes backward as soon as it has gone forward, and is on the device only meanwhile. So a model that is
too large for one device can be profiled on it.
"""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from statistics import median

import numpy as np
import torch
from torch import Tensor

from pet.data.batches import Batch
from pet.models.fast.matmuls import prepacked_bytes
from pet.pipeline.chain import Boundary, Chain
from pet.pipeline.profile import BlockProfile, Profile, Weights


@dataclass(frozen=True)
class ProfiledStep:
    staged: Sequence[Batch]  # These are a pipeline's micro-batches.
    alone: Sequence[Batch]  # These are a single process's.
    loads: list[float]  # This is each staged micro-batch's share of the work.
    size: float  # The average step has 1.


@dataclass
class Profiler:
    chain: Chain
    loss: Callable[[Batch], Tensor]
    device: torch.device

    def profile(self, samples: Sequence[ProfiledStep], weights: list[Weights]) -> Profile:
        """Profile the steps. The first warms up, and a time is the median over the others."""
        first, *timed = samples
        largest = max((batch for each in samples for batch in each.staged), key=lambda batch: len(batch.ids))
        kept = self._kept_bytes(largest)
        self._step(first.alone)
        runs = [(self._step(each.staged) / each.size, self._step(each.alone) / each.size) for each in timed]
        blocks = [
            BlockProfile(
                name=block.name,
                forward_ms=median(staged[number, 0] for staged, _ in runs),
                backward_ms=median(staged[number, 1] for staged, _ in runs),
                alone_ms=median(alone[number, :2].sum() for _, alone in runs),
                activation_bytes=kept[number],
                sent_bytes=round(median(staged[number, 2] for staged, _ in runs)),
                returned_bytes=round(median(staged[number, 3] for staged, _ in runs)),
            )
            for number, block in enumerate(self.chain.blocks)
        ]
        return Profile(blocks, weights, [each.loads for each in samples])

    def _step(self, batches: Sequence[Batch]) -> np.ndarray:
        """Measure each block's milliseconds forward and backward, and the bytes handed on and back."""
        totals = np.zeros((len(self.chain.blocks), 4))
        for number, batch in enumerate(batches):
            self._pass(batch, totals, accumulates=number > 0)
        return totals

    def _pass(
        self, batch: Batch, totals: np.ndarray, accumulates: bool, begun: Callable[[int], None] | None = None
    ) -> None:
        with ExitStack() as resident:

            def begin(block: int) -> None:
                resident.enter_context(self._on_device(block, accumulates))
                if begun:
                    begun(block)
                totals[block, 0] -= self._now()

            def end(block: int, output: Tensor) -> None:
                totals[block, 0] += self._now()
                if output.requires_grad:
                    # The graph is retained for what several blocks share, such as T5's bias.
                    gradient, start = torch.randn_like(output), self._now()
                    output.backward(gradient, retain_graph=True)
                    totals[block, 1] += self._now() - start
                resident.close()

            def visit(boundary: Boundary, states: Tensor) -> Tensor:
                end(boundary.source, states)
                size = 4 * states.numel()
                totals[boundary.source : boundary.last_reader, 2:] += size, size * states.requires_grad
                begin(boundary.source + 1)
                return states.detach().requires_grad_(states.requires_grad)

            count = len(self.chain.blocks)
            with self.chain.passing(range(count), visit, count):
                begin(0)
                end(count - 1, self.loss(batch))

    def _kept_bytes(self, batch: Batch) -> list[int]:
        """Measure what each block saves for its backward pass, apart from the weights."""
        kept: list[dict[int, int]] = []
        weights: set[int] = set()

        def begun(block: int) -> None:
            kept.append({})
            weights.clear()
            weights.update(p.untyped_storage().data_ptr() for p in self.chain.blocks[block].parameters())

        def note(tensor: Tensor) -> Tensor:
            if (storage := tensor.untyped_storage()).data_ptr() not in weights:
                kept[-1][storage.data_ptr()] = storage.nbytes()
            return tensor.detach()

        with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
            self._pass(batch, np.zeros((len(self.chain.blocks), 4)), False, begun)
        return [sum(sizes.values()) for sizes in kept]

    @contextmanager
    def _on_device(self, block: int, accumulates: bool) -> Iterator[None]:
        """Move a block to the device. A later micro-batch adds its gradient to an earlier one, at a cost."""
        on_host = {parameter: parameter.data for parameter in self.chain.blocks[block].parameters()}
        for parameter, values in on_host.items():
            parameter.data = values.to(self.device)
            if accumulates and parameter.requires_grad:
                parameter.grad = torch.zeros_like(parameter)
        yield
        for parameter, values in on_host.items():
            parameter.grad, parameter.data = None, values

    def _now(self) -> float:
        if self.device.type == "cuda":
            torch.cuda.synchronize()
        return 1000 * time.perf_counter()


def weights_by_users(model: torch.nn.Module, chain: Chain, burn_in: Mapping[Tensor, float]) -> list[Weights]:
    """Group the weights. `burn_in` has the bytes that a method holds for a parameter before it trains."""
    users, everywhere = chain.users(), range(len(chain.blocks))
    copies = {module.weight: size for module in model.modules() if (size := prepacked_bytes(module))}
    groups: dict[tuple[int, ...], list[Tensor]] = {}
    for parameter in model.parameters():
        groups.setdefault(tuple(users.get(parameter, everywhere)), []).append(parameter)
    return [
        Weights(
            blocks=[*blocks],
            parameters=sum(p.numel() for p in members),
            trained=sum(p.numel() for p in members if p.requires_grad),
            bytes=sum(p.nbytes for p in members),
            prepacked_bytes=sum(copies.get(p, 0) for p in members),
            burn_in_bytes=round(sum(burn_in.get(p, 0) for p in members)),
        )
        for blocks, members in groups.items()
    ]
