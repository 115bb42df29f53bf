"""The check at start-up that a model gives the same logits without padding as in transformers' own pass."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import numpy as np
import torch
from torch import Tensor

from pet.data.batches import Batch, Examples, chunks
from pet.errors import UserError, first_line
from pet.models.model import Model
from pet.models.quantization import computing_exactly
from pet.training.micro_batches import MicroBatches, is_out_of_memory, within


@torch.no_grad()
def packing_mismatch(model: Model, train: Sequence[Examples], limits: MicroBatches) -> str | None:
    """How the two ways differ on the shortest, a middling and the longest row of a task, if they do."""
    model.eval()
    with computing_exactly(model), _without_tf32():
        faults = [limits.attempt(partial(_faults, model, examples, limits)) for examples in train]
    all_gather = limits.group.all_gather(next((fault for some in faults for fault in some if fault), None))
    return next(filter(None, all_gather), None)


def _faults(model: Model, examples: Examples, limits: MicroBatches) -> list[str | None]:
    by_length = np.argsort(examples.tokens.lengths)
    positions = by_length[[0, len(examples) // 2, -1]].tolist()
    rows = [examples.tokens.sizes_of(position).sequences for position in positions]
    sizes = [len(part) for some in chunks(rows, limits.rows) for part in within(limits.tokens, model, some)]
    sample = examples.batch(positions, next(model.parameters()).device)
    return [_fault(model, batch) for batch in sample.split(sizes)]


def _fault(model: Model, batch: Batch) -> str | None:
    padded = _logits(model, batch, packed=False)
    try:
        packed = _logits(model, batch, packed=True)
    except Exception as error:  # A variant of an architecture may lack any part of its description.
        if is_out_of_memory(error):
            raise
        fault = f"the padding-free path failed on this model ({first_line(error)})"
        if model.stages:  # The others are waiting for this one's states.
            raise UserError(f"Under hardware=pipeline, {fault}. Set hardware.packing=false.") from error
        return fault
    # The logits of words are tens, and their small ones have the rounding errors of the large.
    scale = float(padded.abs().nan_to_num().max()) if model.architecture.output_layer else 1.0
    if not torch.allclose(packed, padded, rtol=1e-3, atol=1e-4 * max(scale, 1.0), equal_nan=True):
        return f"without padding, this model's logits differ by {(packed - padded).abs().max():.1g}"
    return None


def _logits(model: Model, batch: Batch, packed: bool) -> Tensor:
    """With the module's hooks, by which a sharded model gathers its weights."""
    before, model.packed = model.packed, packed
    try:
        return model(batch)
    finally:
        model.packed = before


@contextmanager
def _without_tf32() -> Iterator[None]:
    """Some containers turn it on for all fp32 products, and its rounding would pass for a fault."""
    matmuls = torch.backends.cuda.matmul
    # Of torch's two switches, the newer can always be read, and the older sets both.
    if was_on := matmuls.fp32_precision == "tf32":
        matmuls.allow_tf32 = False
    try:
        yield
    finally:
        if was_on:
            matmuls.allow_tf32 = True
