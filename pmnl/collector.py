"""Keep Python's garbage collector out of work that only makes lasting objects."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def paused() -> Iterator[None]:
    """A large import or a compilation sets off full collections, each of which walks all of PyMC's
    objects and frees nothing. They take a third of its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
