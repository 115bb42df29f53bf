"""The least time that a step of LoRA can take: its matrix products, at the rate of plain `torch.mm`."""

import json
import time
from itertools import takewhile
from operator import mul, sub
from pathlib import Path

from turns import Clock
from workload import RANK, TURNS_PER_ROUND, Workload

# As a dense product runs best: tokens, inputs and outputs.
_SHAPES = [(1024, 768, 768), (1024, 768, 3072), (1024, 3072, 768)]
_GPU_SHAPES = [(8192, 4096, 4096)]
_SECONDS_PER_SHAPE = 0.1


def product_rates(work: Workload, clock: Clock, onednn: bool = False) -> list[float]:
    """For each turn, the operations per second of the fastest shape. oneDNN's can be more, on AMD."""
    import torch

    dtype = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}[work.precision]
    device = "cuda" if work.gpu else "cpu"

    def product(left: torch.Tensor, right: torch.Tensor, out: torch.Tensor) -> torch.Tensor:
        if onednn:
            return torch.ops.mkldnn._linear_pointwise(left, right, None, "none", [], "")
        return torch.mm(left, right, out=out)

    def rate(left: torch.Tensor, right: torch.Tensor, out: torch.Tensor) -> float:
        count, began = 0, time.perf_counter()
        while (seconds := time.perf_counter() - began) < _SECONDS_PER_SHAPE:
            product(left, right, out)[0, 0].item()
            count += 1
        return 2 * count * left.numel() * out.shape[1] / seconds

    operands = [
        [torch.randn(shape, dtype=dtype, device=device) for shape in ((m, k), (k, n), (m, n))]
        for m, k, n in (_GPU_SHAPES if work.gpu else _SHAPES)
    ]
    for matrices in operands if onednn else []:
        matrices[1] = torch.ops.mkldnn._reorder_linear_weight(matrices[1].T.contiguous(), len(matrices[0]))
    rates = []
    for _ in range(len(work.rounds) * TURNS_PER_ROUND):
        clock.start()
        rates.append(max(rate(*matrices) for matrices in operands))
    return rates


def necessary_operations(work: Workload, batches: list[list[int]]) -> int:
    """Count those of LoRA on all linear layers, forward and backward."""
    config = json.loads(Path(work.model, "config.json").read_text())
    positions = [position for batch in batches for position in batch]
    lengths = [work.lengths[position] for position in positions]
    if not work.written:
        return 2 * _of_encoder(config, lengths)
    targets = [sum(label >= 0 for label in work.written[position]["labels"]) for position in positions]
    words = 2 * sum(targets) * config.get("hidden_size", config.get("d_model")) * config["vocab_size"]
    if work.has_sources:
        return 2 * (words + _of_encoder_decoder(config, [*map(sub, lengths, targets)], targets))
    rows = [[work.written[position]["input_ids"] for position in batch] for batch in batches]
    repeated = sum(_shared_start(ids) * (len(ids) - 1) for ids in rows)
    return 2 * (words + _of_decoder(config, lengths, sum(targets), repeated))


def _shared_start(rows: list[list[int]]) -> int:
    return len([*takewhile(lambda tokens: len({*tokens}) == 1, zip(*rows, strict=False))])


def _linear(tokens: int, inputs: int, outputs: int) -> int:
    """Count the multiplications of a frozen layer and its LoRA."""
    return tokens * (2 * inputs * outputs + 3 * RANK * (inputs + outputs))


def _attention(queries: list[int], keys: list[int], width: int) -> int:
    return 6 * width * sum(map(mul, queries, keys))


def _of_encoder(config: dict[str, int], lengths: list[int]) -> int:
    """Count for a model like BERT, whose last layer serves only each first token."""
    layers, width, inner = config["num_hidden_layers"], config["hidden_size"], config["intermediate_size"]
    tokens = sum(lengths)
    full = (layers - 1) * tokens + len(lengths)  # Tokens times layers, for all but keys and values.
    linear = 2 * (_linear(layers * tokens + full, width, width) + _linear(full, width, inner))
    attention = (layers - 1) * _attention(lengths, lengths, width) + 6 * width * tokens
    # No gradient flows below the first layer's query, key and value.
    return linear + attention - 3 * tokens * width * width


def _of_decoder(config: dict[str, int], lengths: list[int], targets: int, repeated: int) -> int:
    """Count for Llama, whose last layer serves only the targets, and a shared start counts once."""
    layers, width, inner = config["num_hidden_layers"], config["hidden_size"], config["intermediate_size"]
    keys, tokens = (
        width * config["num_key_value_heads"] // config["num_attention_heads"],
        sum(lengths) - repeated,
    )
    full = (layers - 1) * tokens + targets
    linear = 2 * _linear(layers * tokens, width, keys) + 2 * _linear(full, width, width)
    linear += 3 * _linear(full, width, inner) - tokens * width * (width + 2 * keys)
    return linear + layers * _attention(lengths, lengths, width) // 2


def _of_encoder_decoder(config: dict[str, int], sources: list[int], targets: list[int]) -> int:
    """Count for t5-small or bart-base, whose two stacks are of one size."""
    layers = config.get("num_layers") or config["encoder_layers"]
    width, inner = config["d_model"], config.get("d_ff") or config["encoder_ffn_dim"]
    tokens = sum(sources) + sum(targets)
    # Cross-attention has two layers for the source's tokens, and two for the target's.
    linear = 6 * _linear(tokens, width, width) + 2 * _linear(tokens, width, inner)
    attention = _attention(sources, sources, width) + _attention(targets, sources, width)
    attention += _attention(targets, targets, width) // 2
    return layers * (linear + attention) - 3 * tokens * width * width
