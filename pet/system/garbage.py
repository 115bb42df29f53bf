"""Keeping Python's garbage collector from walking the libraries again and again as the command starts."""

import gc

_USUAL = gc.get_threshold()
_WHILE_STARTING = 2_000_000  # This is more objects than the imports make.


def postpone_collection() -> None:
    gc.set_threshold(_WHILE_STARTING)


def resume_collection() -> None:
    """If collection was postponed, go on with it, and leave out for good the objects that exist by now."""
    if gc.get_threshold()[0] == _WHILE_STARTING:
        gc.freeze()
        gc.set_threshold(*_USUAL)
