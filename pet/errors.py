"""Failures that pet can explain in a few lines, without a traceback."""

import errno
import traceback
from collections.abc import Iterable
from difflib import get_close_matches


class PetError(Exception):
    """This is a failure with a known cause. The command exits with status 1."""


class UserError(PetError):
    """The config or a file has a mistake. The message says how to fix it, and the command exits with 2."""


class Diverged(PetError):
    """The loss or the predictions stopped being finite."""

    def __init__(self, step: int) -> None:
        super().__init__(step)
        self.step = step

    def __str__(self) -> str:
        return (
            f"The loss became NaN or infinite at step {self.step}. "
            "Try a lower optimizer.lr and optimizer.head_lr, or hardware.precision=fp32."
        )


def did_you_mean(word: str, options: Iterable[str]) -> str:
    """Return a sentence, with a leading space, that offers the nearest option, or "" if none is near."""
    by_lower_case = {option.lower(): option for option in options}
    nearest = get_close_matches(word.lower(), by_lower_case, n=1, cutoff=0.5)
    return f" Did you mean {by_lower_case[nearest[0]]}?" if nearest else ""


def describe(error: BaseException) -> str:
    if is_disk_full(error):
        return f"Can't write {getattr(error, 'filename', None) or 'a file'}: the disk is full. Make room."
    return str(error) if isinstance(error, PetError) else f"{type(error).__name__}: {error}"


def portable(error: Exception) -> PetError:
    """Return an error that can be sent between processes, as not all can. The traceback becomes a note."""
    if isinstance(error, PetError):
        return error
    failure = PetError(describe(error))
    failure.add_note("".join(traceback.format_exception(error)))
    return failure


def is_disk_full(error: BaseException) -> bool:
    """Return whether the error means a full disk, an exhausted quota or a limit on the size of a file."""
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def first_line(error: BaseException) -> str:
    """Return the gist of a library's error, short enough to quote in one of pet's."""
    lines = str(error).strip().splitlines()
    return lines[0][:200].rstrip(". ") if lines else type(error).__name__
