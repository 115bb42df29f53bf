"""The least time that a step of LoRA can take: its matrix products, at the rate of plain `torch.mm`."""

import json
import time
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
    config = json.loads(Path(work.model, "config.json").read_text())
    positions = [position for batch in batches for position in batch]
    lengths = [work.lengths[position] for position in positions]
    if not work.written:
        return _of_encoder(config, lengths)
    return _of_decoder(config, lengths, sum(n >= 0 for p in positions for n in work.written[p]["labels"]))


def _of_decoder(config: dict[str, int], lengths: list[int], targets: int) -> int:
    """For a model like Llama with LoRA on all layers, whose last layer serves only the targets."""
    layers, width, inner = config["num_hidden_layers"], config["hidden_size"], config["intermediate_size"]
    keys = width * config["num_key_value_heads"] // config["num_attention_heads"]
    tokens = sum(lengths)
    full = (layers - 1) * tokens + targets  # Tokens times layers, for all but keys and values.
    forward = 2 * layers * tokens * width * keys + full * width * (2 * width + 3 * inner)
    forward += targets * width * config["vocab_size"]
    # No gradient flows below the first layer's query, key and value.
    backward = forward - tokens * width * (width + 2 * keys)
    lora = 3 * RANK * (2 * layers * tokens * (width + keys) + full * (7 * width + 3 * inner))
    attention = 3 * layers * sum(length**2 for length in lengths) * width  # It is causal.
    return 2 * (forward + backward + lora + attention)


def _of_encoder(config: dict[str, int], lengths: list[int]) -> int:
    """For a model like BERT with LoRA on query and value, whose last layer serves only each first token."""
    layers, width, inner = config["num_hidden_layers"], config["hidden_size"], config["intermediate_size"]
    tokens, rows, square = sum(lengths), len(lengths), width * width
    full = (layers - 1) * tokens + rows  # Tokens times layers, for all but keys and values.
    forward = 2 * layers * tokens * square + full * (2 * square + 2 * width * inner)
    # No gradient flows below the first layer's query, key and value.
    backward = forward - 3 * tokens * square
    lora = 6 * (layers * tokens + full) * width * RANK
    attention = 6 * ((layers - 1) * sum(length**2 for length in lengths) + tokens) * width
    return 2 * (forward + backward + lora + attention)
