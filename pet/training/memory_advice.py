"""Whether a job fits its device, and if not, which keys would make it fit by the estimate of its memory."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from pet.config.schema import Config, Quantization
from pet.hardware.allocator import free_memory
from pet.hardware.memory import Room, room_on_gpu
from pet.hardware.process_group import group_from_environment
from pet.training.memory_estimate import MemoryEstimate

_MOST_TOKENS = 2**15
_SHARE_TO_FILL = 0.9  # The estimate is rough, and an allocator wastes some.


class Variant(NamedTuple):
    keys: list[str]
    estimate: MemoryEstimate


class Shortage(NamedTuple):
    message: str
    is_certain: bool  # The weights and the optimizer alone, whose sizes are exact, exceed the whole GPU.


def shortage(
    estimate: MemoryEstimate, config: Config, as_stored: bool, can_quantize: bool
) -> Shortage | None:
    hardware, group = estimate.hardware, group_from_environment()
    neighbours = config.jobs * (group.local_size if group.size > 1 else hardware.processes)
    on_host = free_memory() / 2**20 / neighbours
    room = room_on_gpu(hardware) if hardware.gpu else Room(on_host, math.inf)
    if estimate.limits.auto:  # It goes down to one row by itself.
        estimate = replace(estimate, limits=replace(estimate.limits, rows=1))
    parts = estimate.on_device
    free = room.free_mb / (min(config.jobs, config.jobs_per_gpu) if hardware.gpu else 1) if room else math.inf
    if room and (needed := sum(parts.values())) > free:
        if keys := _keys_that_fit(estimate, _SHARE_TO_FILL * free, can_quantize):
            hint = f"It would fit with {' '.join(keys)}."
        elif parts["training"] > parts["weights"] / 2:
            hint = "No key that saves memory is enough. Choose a method that trains less, such as peft=lora."
        else:
            hint = "No key that saves memory is enough. Choose a smaller model, or a larger device."
        message = (
            f"This job needs about {needed:,} MB in each process, and {hardware.name} has {free:,.0f} free."
        )
        return Shortage(f"{message} {hint}", parts["weights"] + parts["training"] > room.total_mb)
    if hardware.gpu and (needed := estimate.on_host(as_stored)) > on_host:
        message = (
            f"This job needs about {needed:,} MB on the host in each process, which has {on_host:,.0f} free."
        )
        fewer = ", or run fewer processes on this machine" if neighbours > 1 else ""
        return Shortage(f"{message} Choose a method that trains less, such as peft=lora{fewer}.", False)
    return None


def _keys_that_fit(estimate: MemoryEstimate, room_mb: float, can_quantize: bool) -> list[str] | None:
    """Try the keys that leave the results alone first, and then those that round the frozen weights least."""
    for held in _ways_to_hold(estimate, can_quantize):
        if (left := room_mb - held.estimate.weights() - held.estimate.training()) > 0:
            for passing in _ways_to_pass(held.estimate):
                if passing.estimate.activations() <= left:
                    return [*held.keys, *passing.keys]
    return None


def _ways_to_hold(estimate: MemoryEstimate, can_quantize: bool) -> Iterator[Variant]:
    yield (plain := Variant([], estimate))
    hardware, options = estimate.hardware, estimate.options
    if options.pretrained and options.storage(hardware.precision) == "fp32":
        half = "bf16" if hardware.precision == "fp32" else hardware.precision
        yield (
            plain := Variant([f"model.dtype={half}"], replace(estimate, options=replace(options, dtype=half)))
        )
    can_shard = estimate.method.runs_sharded and not options.quantize and not estimate.limits.auto
    if can_shard and len(hardware.gpus) > (hardware.processes if hardware.sharded else 1):
        sharded = replace(hardware, strategy="fsdp", processes=len(hardware.gpus))
        keys = ["hardware=fsdp", f"hardware.processes={sharded.processes}"]
        yield Variant([*plain.keys, *keys], replace(plain.estimate, hardware=sharded))
    choices: tuple[Quantization, ...] = ("8bit", "4bit")
    for bits in choices if can_quantize and not hardware.sharded and options.quantize != "4bit" else ():
        quantized = replace(plain.estimate, options=replace(plain.estimate.options, quantize=bits))
        yield Variant([*plain.keys, f"model.quantize={bits}"], quantized)


def _ways_to_pass(estimate: MemoryEstimate) -> Iterator[Variant]:
    variants = [Variant([], estimate)]
    network = estimate.meta_model.network
    if (
        not (estimate.recomputes or estimate.meta_model.passes.padded_because)
        and network.supports_gradient_checkpointing
    ):
        variants.append(Variant(["train.activation_checkpointing=true"], replace(estimate, recomputes=True)))
    longest = max(examples.tokens.lengths.max() for examples in estimate.train)
    for variant in variants:
        yield variant
        tokens = (estimate.limits.tokens or 2 * _MOST_TOKENS) // 2
        while tokens > longest / 2:  # Below that, each of the longer rows goes alone already.
            limited = replace(variant.estimate, limits=replace(estimate.limits, tokens=tokens))
            yield Variant([*variant.keys, f"train.max_tokens={tokens}"], limited)
            tokens //= 2
