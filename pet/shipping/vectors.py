"""Files of vectors: NumPy's .npy, with a row for each."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pet.errors import UserError, first_line


def read_vectors(file: str) -> NDArray[Any]:
    hint = "Give a .npy file such as `pet embed` writes."
    try:
        with (path := Path(file).expanduser()).open("rb") as opened:
            np.lib.format.read_magic(opened)
        return np.load(path, mmap_mode="r", allow_pickle=False)
    except OSError as error:
        raise UserError(f"Can't read {file}: {error.strerror}. {hint}") from error
    except ValueError as error:
        raise UserError(f"{file} holds no array of numbers ({first_line(error)[:60]}). {hint}") from error


def checked_vectors(vectors: ArrayLike, width: int) -> NDArray[Any]:
    """Return the vectors as [rows, width]. A single one need not be in a list."""
    given = np.atleast_2d(vectors)
    if given.dtype.kind not in "fiu" or given.shape[1:] != (width,):
        raise UserError(
            f"The run's vectors have {width} numbers each, and these are {given.dtype} of the shape "
            f"{given.shape}. Give those that it wrote."
        )
    if len(gaps := np.flatnonzero(~np.isfinite(given).all(axis=1))):
        raise UserError(f"Vector {gaps[0]}, counted from 0, holds NaN or infinity. Remove it.")
    return given
