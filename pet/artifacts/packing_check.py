"""The check at start-up that a model gives the same logits without padding as in transformers' own pass."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import numpy as np
import torch
from torch import Tensor

from pet.data.batches import Examples
from pet.errors import PetError, UserError, first_line
from pet.hardware.memory import is_out_of_memory
from pet.models.heads import ClassificationHead
from pet.models.model import Model
from pet.models.quantization import computing_exactly


@torch.no_grad()
def packing_mismatch(
    model: Model, samples: Sequence[Examples], device: torch.device, can_recover: bool
) -> str | None:
    """Say how the paths differ, if they do, on made-up rows or a sample's shortest, median and longest."""
    passes = [model.eval().sample_outputs]
    for examples in samples:
        positions = np.argsort(examples.tokens.lengths)[[0, len(examples) // 2, -1]]
        passes += [partial(model, examples.batch([position], device)) for position in positions]
    with computing_exactly(model), _without_tf32():
        # Every pass runs, because other processes may take part in it.
        return next(filter(None, [_mismatch(model, each, can_recover) for each in passes]), None)


def _mismatch(model: Model, run: Callable[[], Tensor], can_recover: bool) -> str | None:
    model.passes.packed = False
    try:
        padded = run()
        model.passes.packed = True
        packed = run()
    except Exception as error:  # A variant of an architecture may lack any part of its description.
        if is_out_of_memory(error):
            raise PetError("Out of memory with a single row. Try a lower data.max_length.") from error
        if not model.passes.packed:
            raise
        reason = f"the padding-free path failed on this model ({first_line(error)})"
        if not can_recover:
            raise UserError(
                f"With the model split over processes, {reason}. Set hardware.packing=false."
            ) from error
        return reason
    # Hidden states and the logits of words reach tens, and the small ones have the errors of the large.
    scale = (
        1.0
        if isinstance(model.heads[0], ClassificationHead)
        else max(1.0, float(padded.abs().nan_to_num().max()))
    )
    if not torch.allclose(packed, padded, rtol=1e-3, atol=1e-4 * scale, equal_nan=True):
        return f"without padding, this model's logits differ by {(packed - padded).abs().max():.1g}"
    return None


@contextmanager
def _without_tf32() -> Iterator[None]:
    """Switch TF32 off. Some containers turn it on, and its rounding would pass for a mismatch."""
    matmuls = torch.backends.cuda.matmul
    # Of torch's two switches, the newer can always be read, and the older sets both.
    if was_on := matmuls.fp32_precision == "tf32":
        matmuls.allow_tf32 = False
    try:
        yield
    finally:
        if was_on:
            matmuls.allow_tf32 = True
