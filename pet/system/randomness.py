"""Named streams of randomness.

Each use of chance takes its seed from the run's seed and its own name and position. So one stream never
shifts another, which keeps seeds paired across methods, and no generator state has to be stored.
"""

import numpy as np
from numpy.typing import NDArray

from pet.system.files import fingerprint


def stream_seed(*stream: str | int) -> int:
    """Return the seed of a stream, such as `(seed, "dropout", step, micro_batch, rank)`."""
    return int(fingerprint(stream)[:8], 16)


def permutation(size: int, *stream: str | int) -> NDArray[np.int64]:
    # NumPy promises the same numbers in every version for RandomState, and not for Generator.
    return np.random.RandomState(stream_seed(*stream)).permutation(size)
