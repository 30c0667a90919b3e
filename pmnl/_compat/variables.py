"""Replace methods of PyTensor's `TensorVariable` for a while."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from pytensor.tensor import TensorVariable

_replacing = threading.RLock()


@contextmanager
def replaced_methods(build: Callable[[], Mapping[str, Callable]]) -> Iterator[None]:
    """`build` gives the new methods by name. It is called once no other thread has any in place,
    so that those which it finds are ones to fall back on."""
    with _replacing:
        methods = build()
        own = {name: vars(TensorVariable).get(name) for name in methods}
        try:
            for name, method in methods.items():
                setattr(TensorVariable, name, method)
            yield
        finally:
            for name, original in own.items():
                if original is None:
                    delattr(TensorVariable, name)
                else:
                    setattr(TensorVariable, name, original)
